"""The misspelt names in Objects365's files, by category id, with Detic's corrections (Zhou et al., 2022)."""

CORRECTIONS = {
    (38, "Moniter/TV"): "Monitor/TV",
    (53, "Bakset"): "Basket",
    (99, "Dinning Table"): "Dining Table",
    (123, "Tea pot"): "Teapot",
    (203, "Extention Cord"): "Extension Cord",
    (229, "Hotair ballon"): "Hot air balloon",
    (290, "Hamimelon"): "Hami melon",
    (292, "Mushroon"): "Mushroom",
    (300, "Tape Measur/ Ruler"): "Tape Measure/ Ruler",
    (308, "Campel"): "Camel",
    (314, "Meat ball"): "Meatball",
    (322, "Buttefly"): "Butterfly",
    (355, "Table Teniis paddle"): "Table Tennis paddle",
}
CLASSES = 365
