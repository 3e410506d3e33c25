"""The data half: settings, data set readers, the shard store and the teachers. Never imports detectron2."""
