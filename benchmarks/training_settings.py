"""What every contender's training step shares. AdamW's other settings are PyTorch's defaults."""

TRAINING = "training"
LEARNING_RATE = 1e-3
CHECKED_STEPS = 20
GPT_HEADS = 4
