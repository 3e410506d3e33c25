# Our reading of CAKE on LVIS, in which lambda2 also weighs OC-OVD's two distillation losses.
extends: lvis-ocovd
beta1: 0.2
beta2: 0.2
cake.enabled: true
cake.lambda2: 0.2
cake.lambda3: 0.25
