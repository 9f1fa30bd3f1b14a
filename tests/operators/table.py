"""One row for each operator: its uses, which are tried with every combination of types that it declares.

A row's last use is large. The benchmark times it, and the first.
"""

from operators.sketch import Given, Use, Values, const, index

MAP = (1, 56, 56, 64)
RELU6 = {"fused_activation_function": "RELU6"}
CLAMPS = [{"fused_activation_function": name} for name in ("RELU", "RELU_N1_TO_1", "RELU6")]
VALID = {"padding": "VALID"}


def strides(height, width):
    return {"stride_h": height, "stride_w": width}


def dilations(height, width):
    return {"dilation_h_factor": height, "dilation_w_factor": width}


def unary(low=-6.0, high=7.0, **options):
    shapes = [(1, 7, 9, 17), (), (0, 3), (3, 65), MAP]
    return [Use(Values(shape, low, high), **options) for shape in shapes]


BROADCASTS = [
    ((1, 5, 7, 17), (1, 5, 7, 17)),
    ((2, 3, 5, 9), (9,)),
    ((3, 1), (2, 1, 65)),
    ((), (63,)),
    ((7, 15), ()),
    ((), ()),
    ((0, 3), (3,)),
    ((2, 1, 3, 1, 2, 5), (3, 1, 4, 1, 5)),
]


def binary(left=(-3.0, 4.0), right=(-4.0, 2.0), numerator=0.0, divisor=0.0, fused=()):
    def use(left_shape, right_shape, constant=False, **options):
        return Use(
            Values(left_shape, *left, False, numerator), Values(right_shape, *right, constant, divisor), **options
        )

    return [
        *(use(*pair) for pair in BROADCASTS),
        use((2, 3, 33), (33,), constant=True),
        use((5, 7), (), constant=True),
        *(use((3, 31), (3, 31), **options) for options in fused),
        use(MAP, MAP),
    ]


def comparison():
    ties = Values((5, 31), -2, 2, whole=True)
    return [Use(ties, ties, never="bool"), *binary(right=(-3.0, 4.0))[:-1], *binary()[-1:]]


def reduction(low=-3.0, high=4.0, large=(1, 14, 14, 512)):
    def use(shape, axes, **options):
        return Use(Values(shape, low, high), axes, **options)

    return [
        use((1, 7, 5, 17), [1, 2]),
        use((2, 3, 3, 9), [2, 1], keep_dims=True),
        use((3, 65), -1),
        use((5, 3, 15), [0]),
        use((2, 3, 2, 3, 2), [0, 2, -1, 2], keep_dims=True),
        use((3, 5), [0, 1]),
        use((3, 1, 5), [1]),
        Use(Values((3, 5), low, high), [], never="q8 qu8 q16"),
        Use((0, 5), [1]),
        Use((3, 0), [1], only="f32 bool"),
        use(large, [1, 2]),
    ]


def pool():
    def use(shape, height, width, **options):
        return Use(shape, filter_height=height, filter_width=width, **options)

    return [
        use((1, 9, 11, 17), 3, 3, **strides(2, 2)),
        Use((2, 21, 19, 5), filter_height=20, filter_width=17, **VALID),
        use((2, 8, 6, 3), 2, 2, **strides(2, 2), **VALID),
        use((1, 7, 7, 65), 7, 7, **VALID),
        use((1, 5, 13, 1), 2, 5, **strides(1, 3), **RELU6),
        use((1, 3, 2, 9), 5, 5),
        use((1, 10, 10, 8), 1, 1, **strides(3, 2)),
        use(MAP, 3, 3, **strides(2, 2)),
    ]


def resize(*more):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}, *more]
    sizes = [((1, 5, 7, 17), [10, 14]), ((2, 7, 5, 3), [3, 11]), ((1, 1, 3, 9), [4, 1])]
    uses = [Use(shape, size, **mode) for mode in modes for shape, size in sizes]
    return [*uses, Use((1, 28, 28, 64), [56, 56], half_pixel_centers=True)]


def last_axis(**options):
    return [Use(shape, **options) for shape in [(3, 17), (1,), (2, 3, 5, 3), (5, 65), (1, 1001), (256, 512)]]


def arg_extreme():
    ties = Values((5, 67), 0, 3, whole=True)
    return [Use((3, 5, 17), -1), Use((3, 5, 17), [0]), Use((2, 65, 3), 1), Use((1,), 0), Use(ties, 1), Use(MAP, 3)]


def padded(*value):
    return [
        Use((1, 5, 7, 17), [[0, 0], [1, 2], [2, 1], [0, 0]], *value),
        Use((2, 3, 3, 5), [[1, 0], [0, 1], [0, 0], [2, 3]], *value),
        Use((7,), [[3, 5]], *value),
        Use((3, 4), [[0, 0], [0, 0]], *value),
        Use((2, 3, 2, 3, 2), [[1, 0], [0, 1], [1, 1], [0, 0], [0, 1]], *value),
        Use(MAP, [[0, 0], [1, 1], [1, 1], [0, 0]], *value),
    ]


def select(*more):
    shapes = [[(3, 5, 17)] * 3, [(), (7,), (7,)], [(0,)] * 3, *more, [MAP] * 3]
    return [Use(*triple) for triple in shapes]


def conv(image, filters, kernel, bias=True, depth=None, **options):
    weights = const(filters, *kernel, depth or image[3])
    return Use(image, weights, const(filters) if bias else None, **options)


def depthwise(image, kernel, multiplier=1, **options):
    return Use(image, const(1, *kernel, image[3] * multiplier), const(image[3] * multiplier), **options)


def transposed(image, output, kernel, bias=True, **options):
    biases = [const(output[3])] if bias else []
    return Use(list(output), const(output[3], *kernel, image[3]), image, *biases, **options)


def dense(source, units, bias=True, **options):
    return Use(source, const(units, source[-1]), const(units) if bias else None, **options)


# fmt: off
TABLE = {
    "CONV_2D": [
        conv((1, 9, 11, 8), 17, (3, 3)),
        conv((1, 13, 13, 3), 16, (3, 3), **strides(2, 2), **RELU6),
        conv((2, 5, 7, 65), 63, (1, 1)),
        conv((1, 7, 9, 15), 9, (1, 1), **strides(2, 3)),
        conv((1, 1, 1, 1), 1, (1, 1)),
        conv((1, 2, 3, 5), 7, (5, 5)),
        conv((1, 11, 8, 7), 5, (2, 5), **strides(1, 2), **VALID),
        conv((1, 12, 13, 4), 33, (3, 3), **dilations(2, 3)),
        conv((1, 12, 13, 5), 3, (3, 2), **dilations(3, 2), **strides(2, 2), **VALID),
        conv((1, 6, 5, 12), 15, (3, 3), depth=4),
        conv((1, 6, 5, 6), 6, (3, 1), depth=1),
        conv((1, 17, 15, 33), 31, (3, 3), **VALID),
        conv((1, 5, 5, 9), 4, (3, 3), bias=False),
        *(conv((1, 4, 5, 6), 8, (3, 3), **clamp) for clamp in CLAMPS),
        Use((1, 6, 7, 5), (9, 3, 3, 5), (9,), never="w4"),
        conv((0, 4, 4, 2), 3, (3, 3), never="w8 w4 qu8"),
        conv((1, 28, 28, 64), 64, (3, 3)),
    ],
    "DEPTHWISE_CONV_2D": [
        depthwise((1, 9, 11, 17), (3, 3)),
        depthwise((2, 13, 12, 65), (3, 3), **strides(2, 2), **RELU6),
        depthwise((1, 9, 8, 15), (5, 5), **strides(2, 1)),
        depthwise((1, 1, 1, 1), (1, 1)),
        depthwise((1, 2, 3, 7), (7, 7)),
        depthwise((1, 7, 9, 3), (2, 3), multiplier=3, **VALID),
        depthwise((1, 8, 7, 1), (4, 3), multiplier=8, **strides(2, 2)),
        depthwise((1, 12, 13, 9), (3, 3), **dilations(2, 4)),
        *(depthwise((1, 4, 5, 63), (3, 3), **clamp) for clamp in CLAMPS[:2]),
        Use((1, 5, 6, 4), const(1, 3, 3, 4), never="w4"),
        Use((1, 6, 7, 5), (1, 3, 3, 5), (5,), never="w4"),
        depthwise(MAP, (3, 3)),
    ],
    "CONV_3D": [
        Use((1, 5, 6, 7, 3), const(3, 3, 3, 3, 17), const(17)),
        Use((2, 7, 5, 6, 9), const(2, 1, 3, 9, 5), stride_d=2, **strides(1, 2), **VALID),
        Use((1, 7, 8, 9, 1), const(2, 3, 2, 1, 1), const(1), dilation_d_factor=3, **dilations(2, 1), **RELU6),
        Use((1, 3, 4, 5, 4), (2, 2, 2, 4, 7), (7,), stride_d=2),
        Use((1, 8, 16, 16, 16), const(3, 3, 3, 16, 32), const(32)),
    ],
    "TRANSPOSE_CONV": [
        transposed((1, 5, 7, 9), (1, 10, 14, 17), (3, 3), **strides(2, 2)),
        transposed((2, 3, 4, 17), (2, 6, 8, 7), (2, 2), **strides(2, 2), **VALID),
        transposed((1, 4, 3, 3), (1, 7, 8, 5), (4, 5), **strides(2, 3), **RELU6),
        transposed((1, 3, 3, 4), (1, 10, 5, 1), (3, 3), **strides(3, 1), **VALID),
        transposed((1, 3, 4, 5), (1, 9, 8, 3), (1, 1), **strides(3, 2)),
        transposed((1, 5, 5, 8), (1, 5, 5, 8), (3, 3), bias=False),
        transposed((1, 1, 1, 1), (1, 4, 4, 2), (4, 4), **strides(2, 2), **VALID),
        Use([1, 6, 6, 3], (3, 3, 3, 5), (1, 3, 3, 5), (3,), **strides(2, 2)),
        transposed((1, 28, 28, 64), (1, 56, 56, 32), (4, 4), **strides(2, 2)),
    ],
    "Convolution2DTransposeBias": [
        Use((1, 5, 7, 9), const(17, 2, 2, 9), const(17), **strides(2, 2)),
        Use((1, 4, 3, 3), const(1, 4, 3, 3), const(1), **strides(2, 3)),
        Use((2, 3, 4, 5), const(7, 3, 3, 5), const(7), **strides(2, 1), **VALID),
        Use((1, 64, 64, 16), const(8, 2, 2, 16), const(8), **strides(2, 2)),
    ],
    "FULLY_CONNECTED": [
        dense((3, 64), 17),
        dense((1, 1), 1, never="b4 w4"),
        dense((1, 65), 63, never="b4 w4"),
        dense((7, 30), 9, bias=False, never="b4", **RELU6),
        dense((2, 5, 96), 33, keep_num_dims=True),
        dense((17, 32), 5, asymmetric_quantize_inputs=True),
        Use((2, 3, 2, 16), const(15, 32), const(15), **CLAMPS[1]),
        Use((5, 13), (7, 13), (7,), never="w4 b4"),
        Use((3, 16), const(9, 16, sparse_block=()), const(9), never="w8 w4 b4 qu8"),
        Use((3, 16), const(8, 16, sparse_block=(1, 4)), const(8), never="w8 w4 b4 qu8"),
        *(dense((rows, 160), units, only="w4 b4") for rows, units in [(1, 131), (13, 47), (25, 70)]),
        dense((14, 4160), 19, only="w4 b4"),
        dense((3, 2), 5, only="w4"),
        dense((13, 7), 6, only="w4", never="q8 q16"),
        dense((0, 32), 4, never="w8 w4 b4 qu8"),
        dense((64, 512), 512),
    ],
    "BATCH_MATMUL": [
        Use((2, 7, 17), (2, 17, 9)),
        Use((1, 1), (1, 1)),
        Use((3, 15, 5), (3, 15, 65), adj_x=True),
        Use((6, 5, 33), (6, 7, 33), adj_y=True),
        Use((9, 4), (2, 3, 9), adj_x=True, adj_y=True),
        Use((2, 1, 3, 5, 8), (4, 1, 8, 3)),
        Use((3, 5, 16), const(16, 63), asymmetric_quantize_inputs=True),
        *(Use((2, rows, 67), (2, 67, 85)) for rows in (1, 6, 16, 17)),
        *(Use((2, rows, 67), (2, 85, 67), adj_y=True) for rows in (1, 6, 16, 17)),
        Use((2, 3, 2, 9), (2, 1, 9, 1)),
        Use((8, 128, 64), (8, 64, 128)),
    ],
    "ADD": binary(fused=CLAMPS),
    "SUB": binary(fused=CLAMPS),
    "MUL": binary(fused=CLAMPS),
    # TFLite's quantized kernel overflows a shift where a quotient is far below one step, so numerators keep off zero.
    "DIV": binary(numerator=0.4, divisor=0.5, fused=CLAMPS),
    "FLOOR_DIV": binary(divisor=0.3),
    "FLOOR_MOD": binary(divisor=0.3),
    "POW": [
        Use(Values((3, 17), 0.1, 4), (3, 17), only="f32"),
        Use(Values((2, 1, 9), -5, 5, whole=True), index((3, 1), 6)),
        *(Use(Values((5, 13), 0.1, 4), power, only="f32") for power in (2.0, 3.0, 0.5, -1.0, 1.7)),
        Use(Values((), 1, 5, whole=True), index((), 4)),
        Use(Values(MAP, 1, 9, whole=True), index(MAP, 5)),
    ],
    "MAXIMUM": binary(),
    "MINIMUM": binary(),
    "SQUARED_DIFFERENCE": binary(),
    "LOGICAL_AND": binary(),
    "LOGICAL_OR": binary(),
    "PRELU": [
        Use((1, 5, 7, 17), const(1, 1, 17)), Use((2, 3, 5, 9), const(3, 5, 9)), Use((3, 65), (3, 65)),
        Use((7, 3), const(1)), Use(MAP, const(1, 1, 64)),
    ],
    **{name: comparison() for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")},
    "SELECT": select([(5,), (5, 3, 7), (5, 3, 7)]),
    "SELECT_V2": select([(3, 1, 9), (5, 1), ()], [(2, 1, 2, 1, 3), (3, 1, 4, 1), (3,)]),
    "ADD_N": [Use(*[(3, 17)] * 3), Use((), ()), Use(*[(65,)] * 15), Use(*[MAP] * 4)],
    **{name: unary() for name in (
        "ABS", "NEG", "CEIL", "FLOOR", "SQUARE", "LOGICAL_NOT", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ELU",
        "LOGISTIC", "TANH", "QUANTIZE",
    )},
    "HARD_SWISH": [Use((), only="f32"), Use((0, 3), only="f32"), Use((1, 7, 9, 17)), Use(Values(MAP, -6, 7))],
    "SIGN": [Use(Values((3, 17), -2, 2, whole=True)), *unary()],
    "ROUND": [Use(Given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0])), *unary()],
    "SIN": unary(-300, 300),
    "COS": unary(-300, 300),
    "EXP": unary(-6, 3),
    "LOG": unary(0.05, 9),
    "SQRT": unary(0, 9),
    "RSQRT": unary(0.2, 9),
    "LEAKY_RELU": [Use((3, 17), alpha=1.5), Use((3, 17), alpha=-0.5, only="f32"), *unary(alpha=0.1)],
    "GELU": [Use((5, 63), approximate=True), *unary()],
    "CAST": [Use(Values((3, 67), 0, 4)), Use(Values((2, 33), -4, 4), never="u8 qu8"), Use(Values(MAP, 0, 4))],
    "DEQUANTIZE": [Use((3, 17)), Use(const(5, 7, 3)), Use((), never="w8 w4"), Use(MAP, never="w4")],
    "DENSIFY": [
        Use(const(7, 17, sparse_block=())), Use(const(6, 1, 1, 8, sparse_block=(1, 1, 1, 4))),
        Use(const(6, 8, sparse_block=(2, 2))), Use(const(256, 256, sparse_block=())),
    ],
    "AVERAGE_POOL_2D": pool(),
    "MAX_POOL_2D": pool(),
    "L2_POOL_2D": pool(),
    "MaxPoolingWithArgmax2D": [
        Use((1, 6, 8, 17), filter_height=2, filter_width=2, **strides(2, 2)),
        Use((2, 9, 4, 3), filter_height=3, filter_width=2, **strides(3, 2), **VALID),
        Use((1, 7, 5, 5), filter_height=2, filter_width=3, **strides(2, 3)),
        Use(MAP, filter_height=2, filter_width=2, **strides(2, 2)),
    ],
    "RESIZE_BILINEAR": resize(),
    "RESIZE_NEAREST_NEIGHBOR": resize({"align_corners": True, "half_pixel_centers": True}),
    "MEAN": reduction(),
    "SUM": reduction(),
    "REDUCE_PROD": [
        *(Use(Values(shape, 1, 2, whole=True), axes, only="i32 i64")
        for shape, axes in [((3, 17), [1]), ((5, 3, 9), [0, 1])]),
        *(Use(Values(shape, 0.7, 1.3), axes, never="i32 i64") for shape, axes in [((3, 5), [1]), ((2, 3, 17), [0, 1])]),
        Use(Values((4, 64, 512), 1, 2, whole=True), [0]),
    ],
    "REDUCE_MAX": reduction(),
    "REDUCE_MIN": reduction(),
    "REDUCE_ANY": reduction(),
    "REDUCE_ALL": reduction(),
    "ARG_MAX": arg_extreme(),
    "ARG_MIN": arg_extreme(),
    "CUMSUM": [
        Use((3, 5, 17), 1), Use((3, 65), -1, exclusive=True), Use((7, 9), 0, reverse=True),
        Use((1,), 0, exclusive=True),
        Use((2, 5, 3), 2, exclusive=True, reverse=True), Use(MAP, 1),
    ],
    "TOPK_V2": [
        Use((3, 17), 5), Use((1,), 1), Use((2, 3, 9), 9), Use(Values((2, 65), 0, 3, whole=True), 31), Use((4, 3), 0),
        Use((64, 1000), 10),
    ],
    "SOFTMAX": [Use((3, 15), beta=0.4), *last_axis()],
    "LOG_SOFTMAX": last_axis(),
    "L2_NORMALIZATION": [Use(Values((2, 9), 0, 0, whole=True)), *last_axis()],
    "LOCAL_RESPONSE_NORMALIZATION": [
        Use((1, 3, 5, 17), radius=2, bias=2.0, alpha=0.1, beta=0.75), Use((2, 1, 1, 3)),
        Use((1, 2, 2, 65), radius=0, beta=1.0),
        Use(MAP, radius=2, alpha=1e-2, beta=0.75),
    ],
    "RESHAPE": [
        Use((3, 5, 7), [7, -1]), Use((1, 1), []), Use((), [1, 1]), Use((2, 6), new_shape=(4, 3)),
        Use((0, 6), [0, 2, 3]),
        Use(MAP, [-1, 64]),
    ],
    "SQUEEZE": [Use((1, 3, 1, 5)), Use((1, 3, 1, 5), squeeze_dims=(-2,)), Use((1,)), Use(MAP)],
    "EXPAND_DIMS": [Use((3, 5), 1), Use((3, 5), [-1]), Use((), 0), Use(MAP, 0)],
    "TRANSPOSE": [
        Use((17, 65), [1, 0]), Use((2, 5, 7, 9), [0, 3, 1, 2]), Use((2, 5, 3, 15), [0, 2, 1, 3]), Use((7,), [0]),
        Use((2, 3, 2, 3, 2, 5), [5, 3, 1, 4, 2, 0]), Use((3, 0, 2), [2, 0, 1]), Use((3, 4, 5), [-1, 0, 1]),
        Use(MAP, [0, 3, 1, 2]),
    ],
    "SLICE": [
        Use((3, 7, 17), [1, 2, 3], [2, -1, 9]), Use((65,), [1], [63]), Use((3, 4), [1, 2], [0, 2]),
        Use((2, 3, 4, 3, 5), [1, 0, 1, 1, 0], [1, 2, 2, -1, 4]), Use((9, 17), Given([4, 2]), [3, 15]),
        Use(MAP, [0, 4, 4, 16], [1, 48, 48, 32]),
    ],
    "STRIDED_SLICE": [
        Use((5, 7, 17), [1, 0, 2], [4, 7, 16], [1, 2, 3]),
        Use((5, 65), [-1, 60], [-9, 3], [-1, -2]),
        Use((3, 4, 5), [1, 1, 1], [2, 3, 4], [1, -1, 1], begin_mask=0b011, end_mask=0b110),
        Use((3, 4, 5), [1, -1], [2, 0], [1, 1], shrink_axis_mask=0b10),
        Use((2, 3, 4, 5), [0, 1], [0, 4], [1, 2], ellipsis_mask=0b01),
        Use((3, 4), [0, 1, 0], [0, 3, 0], [1, 1, 1], new_axis_mask=0b101),
        Use((7,), [3], [4], [1], shrink_axis_mask=1),
        Use((7, 3), [5], [2], [1]),
        Use((7, 9), [1, 2], [3, 4], [1, 1], offset=True),
        Use((2, 3, 2, 3, 4), [0] * 5, [2, 3, 2, 3, 4], [1, 2, 1, 2, 3]),
        Use(MAP, [0, 0, 1, 0], list(MAP), [1, 2, 2, 1]),
    ],
    "CONCATENATION": [
        Use((1, 5, 7, 3), (1, 5, 7, 17), axis=3), Use((2, 9), const(1, 9), (4, 9)),
        Use((2, 3, 5), (2, 0, 5), (2, 1, 5), axis=-2),
        Use((65,)), Use(*[(3, 1)] * 14, axis=1), Use(MAP, MAP, axis=3),
    ],
    "PACK": [Use((3, 17), (3, 17)), Use((), (), ()), Use((5, 3), const(5, 3), (5, 3), axis=-1), Use(MAP, MAP, axis=1)],
    "UNPACK": [Use((3, 17)), Use((2,)), Use((5, 7, 3), axis=-1), Use((2, 1, 9), axis=1), Use((4, *MAP[1:]))],
    "SPLIT": [
        Use(-1, (3, 5, 18), num_splits=3), Use(0, (2, 65), num_splits=2), Use(1, (3, 5)), Use(3, MAP, num_splits=2),
    ],
    "SPLIT_V": [Use((3, 17), [5, -1, 1], 1), Use((7, 3), [3, 0, 4], -2), Use(MAP, [16, 48], 3)],
    "PAD": [*padded()[:-1], Use((0, 3), [[1, 1], [0, 2]]), *padded()[-1:]],
    "PADV2": [Use((3, 5), [[1, 2], [2, 1]], ()), *padded(const())],
    "MIRROR_PAD": [
        *(Use(*use.operands, mode="SYMMETRIC") for use in padded()[:-1]),
        Use((2, 3), [[2, 2], [3, 0]], mode="SYMMETRIC"),
        *padded(),
    ],
    "TILE": [
        Use((3, 17), [2, 3]), Use((1, 5, 1), [7, 1, 9]), Use((2, 3), [0, 2]), Use((2, 2, 3, 2, 2), [2, 3, 2, 2, 2]),
        Use((1, 28, 28, 32), [1, 2, 2, 2]),
    ],
    "BROADCAST_TO": [
        Use((3, 1), [2, 3, 17]), Use((), [65]), Use((2, 1, 3, 1, 2), [2, 2, 3, 3, 2, 2]), Use((64,), list(MAP)),
    ],
    "FILL": [Use([3, 17], ()), Use([], ()), Use([5], const()), Use([0, 2], ()), Use(list(MAP), ())],
    "REVERSE_V2": [Use((3, 5, 17), [1]), Use((3, 65), [-1]), Use((2, 3, 4, 5), [1, 2]), Use((1,), [0]), Use(MAP, [2])],
    "SPACE_TO_DEPTH": [Use((1, 6, 4, 17), block_size=2), Use((2, 3, 9, 1), block_size=3), Use(MAP, block_size=2)],
    "DEPTH_TO_SPACE": [Use((1, 3, 5, 68), block_size=2), Use((2, 3, 7, 9), block_size=3), Use(MAP, block_size=2)],
    "SPACE_TO_BATCH_ND": [
        Use((1, 6, 4, 17), [2, 2], [[0, 0], [0, 0]]), Use((2, 5, 7, 3), [3, 2], [[1, 3], [2, 1]]),
        Use((2, 7, 5), [4], [[0, 1]]), Use((2, 1, 5, 3), [2, 2], [[3, 2], [1, 0]]),
        Use(MAP, [2, 2], [[2, 2], [2, 2]]),
    ],
    "BATCH_TO_SPACE_ND": [
        Use((4, 3, 2, 17), [2, 2], [[0, 0], [0, 0]]), Use((12, 3, 5, 3), [3, 2], [[1, 3], [2, 1]]),
        Use((8, 2, 5), [4], [[0, 1]]), Use((8, 3, 3, 3), [2, 2], [[3, 2], [1, 0]]),
        Use((4, 30, 30, 64), [2, 2], [[2, 2], [2, 2]]),
    ],
    "ZEROS_LIKE": unary(),
    "GATHER": [
        Use((7, 17), index((3, 5), 7)), Use((3, 5, 9), index((), 5), axis=1), Use((3, 65), index((17,), 65), axis=-1),
        Use(const(9, 4), index((2,), 9)), Use((5, 3), index((7,), 5, constant=True)),
        Use((5, 3), index((), 3, True), axis=1),
        Use((2, 3, 5, 4), index((2, 7), 5), axis=2, batch_dims=1),
        Use((2, 3, 5), index((2, 3, 4), 5), axis=2, batch_dims=-1),
        Use((4, 3), index((0,), 4)), Use((1000, 256), index((512,), 1000)),
    ],
    "GATHER_ND": [
        Use((5, 7, 17), index((3, 2), 5)), Use((4, 5, 6), index((2, 7, 3), 4)), Use((5, 3), index((1,), 5)),
        Use((5, 6, 3), index((9, 2), 5, constant=True)), Use((64, 64, 64), index((2048, 2), 64)),
    ],
    "SCATTER_ND": [
        Use(Given([[4], [0], [2]]), (3, 17), [5, 17]), Use(Given([[[0, 1]], [[2, 2]]]), (2, 1), [3, 4]),
        Use(index((9, 1), 3), (9, 5), [3, 5], only="f32 i32 i64 bool"), Use([[1, 0]], (1, 3), [2, 2, 3]),
        Use(Given([[row] for row in range(0, 1024, 2)]), (512, 128), [1024, 128]),
    ],
    "EMBEDDING_LOOKUP": [
        Use(index((5,), 7), const(7, 64)), Use(index((3,), 9), const(9, 3, 6), never="b4"),
        Use(index((1,), 2), (2, 17), never="w4 b4"), Use(index((512,), 1000), const(1000, 256)),
    ],
    "ONE_HOT": [
        Use(Values((3, 5), -1, 17, whole=True), 17, (), ()), Use(index((7,), 3), 3, const(), const(), axis=0),
        Use(index((), 4), 4, const(), ()), Use(index((2, 9), 5), 5, (), const(), axis=1),
        Use(index((256,), 500), 500, const(), const()),
    ],
    "DYNAMIC_UPDATE_SLICE": [
        Use((5, 7, 17), (2, 3, 17), Given([1, 4, 0])), Use((9,), (4,), Given([8])), Use((4, 6), (2, 3), Given([-3, 2])),
        Use((3, 5), (3, 5), Given([1, 1])), Use((4, 6), const(1, 2), [2, 9]),
        Use((1, 8, 512, 64), (1, 8, 1, 64), Given([0, 0, 77, 0])),
    ],
    "RFFT2D": [
        Use((3, 1, 64), [1, 64]), Use((1, 3), [1, 4]), Use((2, 3, 2, 17), [1, 8]), Use((5, 1, 25), [1, 32]),
        Use((1, 1, 4096), [1, 4096]), Use((96, 1, 400), [1, 512]),
    ],
    "COMPLEX_ABS": unary(),
    "SHAPE": [Use((3, 5)), Use(MAP)],
    "RANK": [Use((3, 5)), Use(MAP)],
    "RANGE": [Use(7, -3, -2), Use(2, 2, 1), Use(0.3, 9.7, 0.1, only="f32"), Use(0, 512, 1)],
    "BROADCAST_ARGS": [Use([3, 1], [2, 1, 5])],
}
# fmt: on
