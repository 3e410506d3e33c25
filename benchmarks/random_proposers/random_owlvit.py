"""OWL-ViT with random weights and made-up tokens, which costs the same and needs no network."""

from transformers import OwlViTConfig, OwlViTForObjectDetection

from ovd.pipeline.teachers.proposers.owlvit.proposer import OwlVit

MODEL = "OWL-ViT with random weights"


def random_model():
    model = OwlViTForObjectDetection(OwlViTConfig())
    for parameter in (*model.box_head.parameters(), *model.class_head.parameters()):
        parameter.data.normal_(std=0.01)  # the library's own values push every box to the image's edge
    return model


def load(file, hardware):
    return OwlVit(random_model(), lambda text: [49406, *(100 + len(word) for word in text.split()), 49407], hardware)
