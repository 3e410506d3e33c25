# Our reading of CAKE on COCO: OC-OVD's chain, with CAKE's parts on in the last stage.
extends: coco-ocovd
cake.enabled: true
