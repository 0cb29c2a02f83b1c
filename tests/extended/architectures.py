"""Architectures from torchvision, timm and transformers at small sizes, with random weights.

Each entry builds a model and its inputs by name.
"""

import timm
import torch
import torchvision
import transformers
from torchvision.models import detection, segmentation

WORDS = 60


def images(size=32):
    return torch.randn(2, 3, size, size)


def tokens(length=7):
    return torch.randint(3, WORDS, (2, length))


def padded():
    return {
        "input_ids": tokens(),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [4]])).long(),
    }


def hub(name, inputs, head="Model", **sizes):
    """`name` is the start of the class names in transformers."""
    model_class = getattr(transformers, name + head)
    return lambda: (model_class(model_class.config_class(**sizes)), inputs())


def from_timm(name, size=32, **options):
    return lambda: (timm.create_model(name, num_classes=5, **options), {"x": images(size)})


def from_torchvision(build, size=32):
    return lambda: (build(torchvision.models), {"x": images(size)})


def feature_pyramid():
    body = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    layers = {"layer1": "0", "layer2": "1", "layer3": "2"}
    return detection.backbone_utils.BackboneWithFPN(body, layers, [64, 128, 256], 8), {
        "x": images(48)
    }


def segmenter(head):
    def build():
        body = torch.nn.ModuleDict(
            {"low": torch.nn.Conv2d(3, 8, 3, 2), "out": torch.nn.Conv2d(8, 8, 3, 2)}
        )
        getter = torchvision.models._utils.IntermediateLayerGetter
        if head == "lraspp":
            return segmentation.LRASPP(getter(body, {"low": "low", "out": "high"}), 8, 8, 3, 8), {
                "input": images()
            }
        classifier = segmentation.deeplabv3.DeepLabHead(8, 3, (2, 3))
        return segmentation.DeepLabV3(getter(body, {"out": "out"}), classifier), {"x": images()}

    return build


class Recurrent(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embedding = torch.nn.Embedding(WORDS, 8)
        self.layers = kind(8, 6, 2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.layers(self.embedding(ids))[0]


SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
TEXT = SMALL | {"vocab_size": WORDS, "pad_token_id": 1}
DECODER = TEXT | {"use_cache": False}
GROUPED = DECODER | {"num_key_value_heads": 2, "head_dim": 8}
BOTH_HALVES = {"d_model": 32, "vocab_size": WORDS, "use_cache": False, "pad_token_id": 1} | {
    f"{half}_{size}": value
    for half in ("encoder", "decoder")
    for size, value in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
}
SPEECH = SMALL | {
    "conv_dim": (8, 8),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
PATCHES = SMALL | {"image_size": 32, "patch_size": 8}


def translation():
    return padded() | {"decoder_input_ids": tokens(5)}


def pixels():
    return {"pixel_values": images()}


def spectrogram():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(5)}


ARCHITECTURES = {
    "resnext": from_torchvision(
        lambda m: m.ResNet(m.resnet.Bottleneck, [1] * 4, 5, groups=4, width_per_group=4)
    ),
    "densenet": from_torchvision(lambda m: m.DenseNet(4, (2, 2), 8, num_classes=5)),
    "shufflenet": from_torchvision(lambda m: m.ShuffleNetV2([2, 1, 1], [8, 16, 24, 32, 40], 5)),
    "squeezenet": from_torchvision(lambda m: m.squeezenet1_1(num_classes=5)),
    "mobilenet_v2": from_torchvision(
        lambda m: m.MobileNetV2(5, 0.25, [[1, 16, 1, 1], [6, 32, 2, 2]])
    ),
    "swin": from_torchvision(
        lambda m: m.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [3, 3], num_classes=5)
    ),
    "feature_pyramid": feature_pyramid,
    "deeplab_v3": segmenter("deeplab"),
    "lraspp": segmenter("lraspp"),
    "convnext_v2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "efficientnet": from_timm("test_efficientnet"),
    "nfnet": from_timm("test_nfnet"),
    "deit": from_timm("deit_tiny_distilled_patch16_224", img_size=32, depth=1, embed_dim=24),
    "mlp_mixer": lambda: (timm.models.MlpMixer(5, 32, num_blocks=1, embed_dim=16), {"x": images()}),
    "metaformer": lambda: (
        timm.models.MetaFormer(3, 5, depths=(1, 1), dims=(8, 16)),
        {"x": images()},
    ),
    "bert": hub("Bert", padded, **TEXT),
    "roberta": hub("Roberta", padded, **TEXT),
    "albert": hub("Albert", padded, embedding_size=8, **TEXT),
    "mpnet": hub("MPNet", padded, **TEXT),
    "deberta_v2": hub(
        "DebertaV2", padded, relative_attention=True, pos_att_type=["p2c", "c2p"], **TEXT
    ),
    "gpt2": hub("GPT2", padded, "LMHeadModel", **DECODER),
    "gpt_neox": hub("GPTNeoX", padded, "ForCausalLM", **DECODER),
    "bloom": hub("Bloom", padded, "ForCausalLM", **DECODER),
    "llama": hub("Llama", padded, "ForCausalLM", **GROUPED),
    "qwen3": hub("Qwen3", padded, "ForCausalLM", **GROUPED),
    "gemma2": hub("Gemma2", padded, "ForCausalLM", sliding_window=4, **GROUPED),
    "t5": hub(
        "T5",
        translation,
        "ForConditionalGeneration",
        vocab_size=WORDS,
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=2,
        use_cache=False,
    ),
    "bart": hub("Bart", translation, "ForConditionalGeneration", **BOTH_HALVES),
    "whisper": hub("Whisper", spectrogram, num_mel_bins=8, max_source_positions=10, **BOTH_HALVES),
    "wav2vec2": hub("Wav2Vec2", lambda: {"input_values": torch.randn(2, 200)}, **SPEECH),
    "clip": hub("CLIPVision", pixels, **PATCHES),
    "dinov2": hub("Dinov2", lambda: {"pixel_values": images(48)}, **PATCHES),
    "segformer": hub(
        "Segformer",
        pixels,
        "ForSemanticSegmentation",
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
    ),
    "lstm": lambda: (Recurrent(torch.nn.LSTM), {"ids": tokens()}),
    "gru": lambda: (Recurrent(torch.nn.GRU), {"ids": tokens()}),
}
