"""The DETR family, against Transformers."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import gearshift
from gearshift.export.detr import export_transformers
from gearshift.export.graphs.precision import PRECISIONS
from gearshift.runtime.support.errors import ModelError, UsageError
from tests.export.models import assert_builds, assert_same_boxes, enliven, footage, picture, run_tier, threshold_between

SIZE_HW = 96, 128
NAMES = ("pallet", "N/A", "person")
STAGES = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4, "layer_type": "basic"}
TRANSFORMER = {"d_model": 32, "encoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 40}


def random_detr(kind, depth=2):
    real_time = kind.startswith("rt_detr")
    backbone = transformers.RTDetrResNetConfig if real_time else transformers.ResNetConfig
    stages = [2, 3, 4] if real_time or kind == "deformable_detr" else [1, 2, 3, 4]
    own = {"encoder_hidden_dim": 32, "encoder_in_channels": [16, 16, 32], "decoder_in_channels": [32] * 3}
    config = transformers.AutoConfig.for_model(
        kind,
        backbone_config=backbone(**STAGES, out_indices=stages),
        id2label=dict(enumerate(NAMES)),
        decoder_layers=depth,
        **TRANSFORMER,
        **(own if real_time else {}),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    for name, weights in model.named_parameters():  # as initialised, all queries would give the same box
        if weights.ndim > 1:
            weights.data.normal_(std=2 if "query_position" in name else weights[0].numel() ** -0.5)
    return enliven(model) if real_time else model


def processor_of(kind):
    names = {"detr": "Detr", "conditional_detr": "ConditionalDetr", "deformable_detr": "DeformableDetr"}
    return getattr(transformers, f"{names.get(kind, 'RTDetr')}ImageProcessor")(do_resize=False, do_pad=False)


def save_detr(folder, kind, depth=2):
    model = random_detr(kind, depth)
    model.save_pretrained(folder)
    processor_of(kind).save_pretrained(folder)
    return model


def assert_matches(bundle, depth, kind, model):
    """Compare with the library's boxes from that decoder layer."""
    processor, bgr = processor_of(kind), picture(*SIZE_HW)
    if not kind.startswith("rt_detr"):
        whole, model = model, random_detr(kind, depth)
        assert not model.load_state_dict(whole.state_dict(), strict=False).missing_keys
    with torch.no_grad():
        outputs = model(**processor(images=bgr[..., ::-1].copy(), return_tensors="pt"))
    if kind.startswith("rt_detr"):
        outputs.logits = outputs.intermediate_logits[:, depth - 1]
        outputs.pred_boxes = outputs.intermediate_reference_points[:, depth - 1]
    [boxes] = processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[SIZE_HW])
    conf = threshold_between(boxes["scores"], 12)
    xyxy, scores, labels = (boxes[key][boxes["scores"] > conf].numpy() for key in ("boxes", "scores", "labels"))
    assert xyxy.std(axis=0).min() > 0.1
    xyxy = xyxy.clip(0, SIZE_HW[::-1] * 2)
    with gearshift.Detector(bundle, f"fixed:own-128-d{depth}", "cpu", conf=conf, threads=1, raw=True) as detector:
        assert_same_boxes(detector.update(bgr), xyxy, scores, labels)
        assert_same_boxes(detector.update(bgr.repeat(3, axis=0)), xyxy * (1, 3, 1, 3), scores, labels)  # stretched


def test_each_depth_is_a_tier(tmp_path):
    model = save_detr(tmp_path / "own", "detr")
    bundle = export_transformers(tmp_path / "own", tmp_path / "bundle", sizes=[128], aspect="4:3", depths=[2, 1])
    assert bundle.manifest.tier_names == ("own-128-d1", "own-128-d2")
    assert bundle.manifest.class_names == NAMES
    with gearshift.Detector(bundle.path, "strongest", "cpu") as detector:
        assert detector.options.conf == 0.9
    assert_matches(bundle, 2, "detr", model)
    assert run_tier(bundle, picture(*SIZE_HW))["tap3"].shape == (1, 32, 3, 4)


@pytest.mark.parametrize(
    ("kind", "precisions"),
    [
        ("detr", PRECISIONS),
        ("conditional_detr", ["fp32"]),
        ("deformable_detr", ["fp16", "fp32"]),
        ("rt_detr", ["fp32"]),
        ("rt_detr_v2", ["fp32"]),
    ],
)
def test_a_decoder_that_stops_early_gives_the_librarys_boxes_and_builds(kind, precisions, tmp_path):
    depth = 2 if kind == "deformable_detr" else 1  # Transformers cannot make it with one layer, to compare with
    model = save_detr(tmp_path / "own", kind, depth + 1)
    frames = footage(tmp_path / "frames") if "int8" in precisions else ()
    options = {"sizes": [128], "aspect": "4:3", "depths": [depth], "precisions": precisions, "footage": frames}
    bundle = export_transformers(tmp_path / "own", tmp_path / "bundle", **options)
    assert_matches(bundle, depth, kind, model)
    assert_builds(bundle)


def test_what_cannot_be_exported_is_named(tmp_path):
    folder, out = tmp_path / "own", tmp_path / "bundle"
    save_detr(folder, "detr")
    with pytest.raises(UsageError, match="depths 1 to 2, not 3"):
        export_transformers(folder, out, depths=[3])
    weights = load_file(folder / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "class" not in key}, folder / "model.safetensors")
    with pytest.raises(ModelError, match="lacks 2 weights"):
        export_transformers(folder, out)
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ModelError, match="Cannot load"):
        export_transformers(folder, out)
    config = json.loads((folder / "config.json").read_text())
    for changed, reason in [
        ({**config, "architectures": ["DetrForSegmentation"]}, "segmentation head"),
        ({"model_type": "bert"}, "of type bert"),
    ]:
        (folder / "config.json").write_text(json.dumps(changed))
        with pytest.raises(ModelError, match=reason):
            export_transformers(folder, out)
    with pytest.raises(ModelError, match="is not a folder"):
        export_transformers(tmp_path / "absent", out)
    assert not out.exists()
