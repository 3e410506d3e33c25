"""A reader for each label format, whose `read_sources` yields an `AnnotationSource` for each export."""
