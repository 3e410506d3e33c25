"""YOLO's text file for each image, with boxes, polygons or poses, in the layouts of Ultralytics and Darknet."""
