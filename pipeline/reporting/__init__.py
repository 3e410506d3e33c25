"""The HTML report, the terminal's result tables and the files of `ovd predict`."""
