"""An accelerated model of transformers computes what the stock one does."""

import copy
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import detection_ops as ops
from detection_ops import _transformers
from tests.models.transformers_models import (
    KINDS,
    SIBLINGS,
    attention_of,
    backward,
    build,
    each_kind,
    floats_in,
    frozen_norms_of,
    gradients_of,
    infer,
    inputs_for,
    small_model,
    train,
)
from tests.support.checks import assert_equal
from tests.support.inputs import FLOATS, NHWC, noise
from tests.support.modes import on_gpu_wait


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        self.counts[op.overloadpacket.__name__] += 1
        return op(*arguments, **(options or {}))


def accelerated_copy(model):
    return ops.accelerate(copy.deepcopy(model))


def recorded_calls(model, modules):
    """The arguments that each of the modules gets in inference."""
    calls = {}

    def record(module, arguments, options):
        calls[module] = arguments, options

    hooks = [module.register_forward_pre_hook(record, with_kwargs=True) for module in modules]
    infer(model)
    for hook in hooks:
        hook.remove()
    return calls


def with_floats(call, change):
    return tree_map_only(torch.Tensor, lambda x: change(x) if x.is_floating_point() else x, call)


def replay(module, call, autocast=None):
    """Returns the outputs, and the gradients of the inputs and the parameters."""
    arguments, options = leaves = with_floats(call, lambda x: x.detach().requires_grad_())
    module.zero_grad()
    with torch.autocast(floats_in(call)[0].device.type, autocast, enabled=autocast is not None):
        outputs = module(*arguments, **options)
    backward(outputs)
    of_inputs = [leaf.grad for leaf in floats_in(leaves) if leaf.grad is not None]
    return floats_in(outputs), [*of_inputs, *gradients_of(module).values()]


def assert_near(actual, expected, tolerance):
    """In norm, as rounding may move a sample into the next pixel, where its gradient differs."""
    for a, e in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        assert (a.double() - e.double()).norm() < tolerance * e.double().norm()


@pytest.mark.parametrize("kind", KINDS + SIBLINGS)
def test_outputs_and_gradients(kind, device):
    stock = small_model(kind, device)
    model = accelerated_copy(stock)
    spreads = []
    for module in attention_of(stock).values():
        module.register_forward_hook(lambda *call: spreads.append(call[-1][0].detach().std(1)))
    with Operations() as operations:
        outputs = infer(model)
    assert operations.counts["ms_deform_attn"] == len(attention_of(model)) > 1
    assert operations.counts["grid_sampler_2d"] == 0
    torch.testing.assert_close(outputs, infer(stock))

    (outputs, gradients), (expected_outputs, expected_gradients) = train(model), train(stock)
    torch.testing.assert_close(outputs, expected_outputs)
    assert gradients.keys() == expected_gradients.keys()
    for name, expected in expected_gradients.items():
        # RF-DETR resizes its position embeddings in float32, whose sums on a GPU have no order.
        share = 1e-5 if name.endswith("position_embeddings") else 1e-7
        tolerance = share * (1 + float(expected.abs().max()))
        torch.testing.assert_close(gradients[name], expected, rtol=0, atol=tolerance)
    for name in attention_of(model):
        assert gradients[f"{name}.sampling_offsets.weight"].abs().max() > 1e-3
    assert all(spread.max() > 0.01 for spread in spreads), "where it samples makes no difference"


@pytest.mark.parametrize(
    "settings",
    [{"two_stage": True, "two_stage_num_proposals": 9}, {"num_feature_levels": 3}],
    ids=["two stages", "three levels"],
)
def test_deformable_detr_with_boxes_as_references(settings):
    stock = build("deformable_detr", with_box_refine=True, **settings).double()
    torch.testing.assert_close(train(accelerated_copy(stock)), train(stock))


@pytest.mark.parametrize("kind", ["deformable_detr", "rt_detr_v2"])
def test_the_loss_with_labels(kind):
    """Labels add RT-DETR's denoising queries."""
    pytest.importorskip("scipy")
    stock = small_model(kind).train()
    boxes = torch.tensor([[0.3, 0.4, 0.2, 0.5], [0.7, 0.6, 0.4, 0.3]], dtype=torch.float64)
    labels = [{"class_labels": torch.tensor([0, 1]), "boxes": boxes}] * 2
    results = []
    for model in (accelerated_copy(stock), stock):
        torch.manual_seed(0)
        loss = model(**inputs_for(model), labels=labels).loss
        loss.backward()
        results.append((loss, gradients_of(model)))
    torch.testing.assert_close(*results)


@each_kind
def test_it_gives_the_same_attention_weights(kind):
    stock = small_model(kind)
    expected = infer(stock, output_attentions=True)
    assert len(expected) > len(infer(stock))
    torch.testing.assert_close(infer(ops.accelerate(stock), output_attentions=True), expected)


@pytest.mark.parametrize("kind", ["mask2former", "rt_detr_v2"])
def test_a_mask_that_the_model_never_gives(kind):
    model = small_model(kind)
    for stock, (arguments, options) in recorded_calls(model, attention_of(model).values()).items():
        mask = options["encoder_hidden_states"][..., 0] > options["encoder_hidden_states"][..., 1]
        assert 0 < mask.sum() < mask.numel()
        call = arguments, options | {"attention_mask": mask}
        torch.testing.assert_close(replay(accelerated_copy(stock), call), replay(stock, call))


def test_mask2formers_attention_with_boxes_as_references():
    model = small_model("mask2former")
    stock, (_, options) = recorded_calls(model, attention_of(model).values()).popitem()
    call = (), options | {"reference_points": options["reference_points"].repeat(1, 1, 1, 2)}
    assert_equal(replay(accelerated_copy(stock), call), replay(stock, call))


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_each_module_under_autocast(kind, dtype, device):
    """Both get the same inputs. Within a model, rounding would decide what a later top-k picks."""
    model = small_model(kind, device, torch.float32)
    for stock, call in recorded_calls(model, attention_of(model).values()).items():
        # Or a rounded offset often leads from a pixel's centre to a point with no derivative.
        call = with_floats(call, lambda x: x * 0.987654)
        outputs, gradients = replay(accelerated_copy(stock), call, dtype)
        expected_outputs, expected_gradients = replay(stock, call, dtype)
        assert_near(outputs, expected_outputs, 2 * torch.finfo(dtype).eps)
        assert_near(gradients, expected_gradients, 0.03)


@each_kind
def test_a_whole_model_under_autocast(kind, device):
    # The last result that no top-k or threshold decides, after the attention.
    field = {
        "grounding_dino": "encoder_last_hidden_state_vision",
        "mask2former": "pixel_decoder_last_hidden_state",
    }.get(kind, "last_hidden_state")
    stock = small_model(kind, device, torch.float32)
    with torch.no_grad(), torch.autocast(device, torch.float16):
        outputs, expected = (m(**inputs_for(m)) for m in (accelerated_copy(stock), stock))
    assert [x.dtype for x in floats_in(outputs)] == [x.dtype for x in floats_in(expected)]
    assert_near([outputs[field]], [expected[field]], 0.02)


@each_kind
def test_each_module_with_weights_in_half_precision(kind, device):
    model = small_model(kind, device, torch.float32)
    for stock, call in recorded_calls(model, attention_of(model).values()).items():
        arguments, options = with_floats(call, torch.Tensor.half)
        outputs = accelerated_copy(stock).half()(*arguments, **options)
        expected = stock(*call[0], **call[1])
        assert_near(floats_in(outputs), [x.half() for x in floats_in(expected)], 0.03)


def frozen_norm(device, dtype):
    return next(iter(frozen_norms_of(small_model("rt_detr")).values())).to(device, dtype)


@pytest.mark.parametrize("of_weights", FLOATS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, NHWC], ids=["nchw", "nhwc"])
def test_a_frozen_batch_norm_of_any_types(of_weights, layout, device):
    stock = frozen_norm(device, of_weights)
    fused = copy.deepcopy(stock)
    fused.__class__ = _transformers.faster_class(type(stock))
    for dtype in FLOATS:
        x = noise(2, len(stock.weight), 5, 7, dtype=dtype, device=device).to(memory_format=layout)
        with Operations() as operations:
            output = fused(x)
        assert ("rsqrt" not in operations.counts) == (output.dtype == of_weights)
        assert output.stride() == stock(x).stride()
        assert_near([output], [stock(x)], 4 * torch.finfo(of_weights).eps)


def test_a_frozen_batch_norm_keeps_no_input_for_the_backward_pass():
    norm = next(iter(frozen_norms_of(ops.accelerate(small_model("rt_detr"))).values()))
    x = noise(2, len(norm.weight), 5, 7, dtype=torch.float64).requires_grad_()
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        norm(x)
    assert sizes == [len(norm.weight)]


@pytest.mark.parametrize("case", ["mixed types", "learned", "unbatched", "jit", "fx"])
def test_a_frozen_batch_norm_runs_as_stock_where_it_cannot_be_fused(case, monkeypatch):
    stock = frozen_norm("cpu", torch.float32)
    x = noise(2, *[len(stock.weight)] * 3)
    if case == "mixed types":
        stock.running_var = stock.running_var.half()
    elif case == "learned":
        stock.running_mean.requires_grad_()
    elif case == "unbatched":
        x = x[0]
    elif case == "jit":
        monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)  # new versions cannot trace
    norm = copy.deepcopy(stock)
    norm.__class__ = _transformers.faster_class(type(stock))
    if case == "fx":
        norm = torch.fx.symbolic_trace(norm)
    with Operations() as operations:
        output = norm.forward(x)
    assert not any("batch_norm" in name for name in operations.counts)
    assert_equal(output, stock.forward(x))


def switched_calls(kind, device):
    model = ops.accelerate(small_model(kind, device, torch.float32))
    within = [m for attention in attention_of(model).values() for m in attention.modules()]
    switched = [m for m in within if type(m).__name__.startswith("Accelerated")]
    assert switched
    return recorded_calls(model, switched).items()


@each_kind
def test_the_switched_modules_read_no_value(kind):
    for module, (arguments, options) in switched_calls(kind, "cpu"):
        with Operations() as operations:
            module(*arguments, **options)
        assert not operations.counts.keys() & {"_local_scalar_dense", "_is_all_true", "nonzero"}


@pytest.mark.cuda
@each_kind
def test_the_switched_modules_never_wait_for_the_gpu(kind):
    for module, call in switched_calls(kind, "cuda"):
        replay(module, call)  # the first call loads the kernels
        arguments, options = with_floats(call, lambda x: x.detach().requires_grad_())
        with on_gpu_wait("error"):
            floats_in(module(*arguments, **options))[0].sum().backward()


@pytest.mark.compile
@pytest.mark.parametrize("kind", ["deformable_detr", "mask2former", "rt_detr_v2", "d_fine"])
def test_each_kind_of_module_compiles_as_one_graph(kind):
    torch.compiler.reset()
    module, call = next(iter(switched_calls(kind, "cpu")))
    graphs = []
    compiled = torch.compile(module, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    torch.testing.assert_close(replay(compiled, call), replay(module, call))
    assert "ms_deform_attn" in graphs[0].code


@pytest.mark.parametrize("kind", ["deformable_detr", "mask2former", "rt_detr_v2", "d_fine"])
def test_a_trace_gets_the_stock_code(kind, monkeypatch):
    module, (arguments, options) = next(iter(switched_calls(kind, "cpu")))
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)  # new versions cannot trace
    outputs = module.forward(*arguments, **options)
    assert_equal(outputs, ops.restore(module).forward(*arguments, **options))
