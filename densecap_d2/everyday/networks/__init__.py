"""The frozen networks that embed both boxes and texts: SigLIP and OWL-ViT."""
