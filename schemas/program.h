// The program format. cffi reads this file too, without its preprocessor lines.
//
// A program is a run of zigzag varints that spells, field by field, one UlnaHeader and then its buffers, stages, steps,
// operands and parameters. The embedded bytes follow. Each stage owns the next steps, and each step the next operands
// and parameters. Offsets and strides count bytes. A float is stored as its 32 bits.
#pragma once
#include <stdint.h>

// Raise this on any change to the format, to what a kernel does with its operands, or to how weights are packed.
enum { ULNA_FORMAT_VERSION = 3 };

// An operand has three outer axes, which the executor walks, then rows, columns and channels, which kernels walk.
enum { ULNA_OUTER_AXES = 3, ULNA_ROW_AXIS = 3, ULNA_COLUMN_AXIS = 4, ULNA_CHANNEL_AXIS = 5, ULNA_AXES = 6 };
enum { ULNA_MAX_OPERANDS = 12, ULNA_MAX_STAGE_STEPS = 64, ULNA_TEMPORARIES = 12, ULNA_ALIGNMENT = 64 };
enum { ULNA_MAX_INSTRUCTIONS = 512 };

typedef enum UlnaType {
  ULNA_TYPE_FLOAT32,
  ULNA_TYPE_FLOAT16,
  ULNA_TYPE_INT64,
  ULNA_TYPE_INT32,
  ULNA_TYPE_INT16,
  ULNA_TYPE_INT8,
  ULNA_TYPE_UINT8,
  ULNA_TYPE_COUNT
} UlnaType;

typedef struct UlnaHeader {
  int64_t version, tier;
  int64_t buffers, stages, steps, operands, parameters;
  int64_t load_stages;  // The first stages run once, at load. Each has one step.
  int64_t tensors;      // Inputs and outputs.
  int64_t arena_bytes, scratch_bytes, embedded_bytes;
} UlnaHeader;

typedef enum UlnaBufferKind {
  ULNA_BUFFER_NONE,      // Stands for an operand that is left out.
  ULNA_BUFFER_INPUT,     // The tensor at `place` in a run's list.
  ULNA_BUFFER_OUTPUT,    // The same, and writable.
  ULNA_BUFFER_MODEL,     // The array `part` of the model's tensor `place`.
  ULNA_BUFFER_EMBEDDED,  // At `place` in the program's own bytes.
  ULNA_BUFFER_PACKED,    // Written at load, and shared by programs that make it in the same way.
  ULNA_BUFFER_PASSING,   // Written and read at load, then freed.
  ULNA_BUFFER_ARENA,     // At `place` in the runtime's working memory.
  ULNA_BUFFER_WINDOW,    // At `place` in a thread's scratch memory: a part that slides over a tensor, band by band.
  ULNA_BUFFER_VARIABLE,  // The resource variable whose name hashes to `place`.
  ULNA_BUFFER_KIND_COUNT
} UlnaBufferKind;

typedef struct UlnaBuffer {
  int64_t kind, size, place, part;
  // In band i a window begins at its tensor's byte `origin + i * advance`. The next band needs its last `keep` bytes.
  int64_t origin, advance, keep;
} UlnaBuffer;

typedef enum UlnaBandAxis { ULNA_BANDS_OF_ROWS, ULNA_BANDS_OF_CHANNELS } UlnaBandAxis;

// Steps that run band by band, for each index of the outer axes. A stage ends before the next begins.
typedef struct UlnaStage {
  int64_t steps, axis;
  int64_t outer[ULNA_OUTER_AXES];
  int64_t bands;
  int64_t merge;  // The most bands that one call of a kernel covers.
  int64_t grain;  // The same where threads share the stage. Zero keeps it on one thread, in order.
} UlnaStage;

typedef struct UlnaStep {
  int64_t kernel;
  int64_t rows, columns, channels;
  // Band i needs this step's `begin + i * advance` up to `end + i * advance`, as far as those exist.
  int64_t begin, end, advance;
  int64_t operands, parameters;
} UlnaStep;

// A step writes its first operand.
typedef struct UlnaOperand {
  int64_t buffer, type, offset;
  int64_t strides[ULNA_AXES];
} UlnaOperand;

// Each kernel's operands, in order, with its parameters.
typedef enum UlnaKernel {
  ULNA_KERNEL_CONVOLVE,     // output, input, packed weights, [residual], [row terms], [residual's gains]: UlnaConvolve
  ULNA_KERNEL_DEPTHWISE,    // output, input, packed weights: UlnaConvolve
  ULNA_KERNEL_PACK,         // packed weights, weights, [bias], [scales], [extra], [tap scales]: UlnaPack
  ULNA_KERNEL_WINDOW_SUMS,  // row terms, input: UlnaWindowSums
  ULNA_KERNEL_QUANTIZE_ROWS,    // output, input, row terms (written): UlnaQuantizeRows
  ULNA_KERNEL_WINOGRAD_INPUT,   // transformed tiles, input: UlnaWinograd
  ULNA_KERNEL_WINOGRAD_OUTPUT,  // output, products, [bias], [residual], [slopes, or for bytes scales]: UlnaWinograd
  ULNA_KERNEL_ELEMENTWISE,      // output, inputs...: the UlnaType to compute in, then UlnaInstructions
  ULNA_KERNEL_LOOKUP,           // output, input, table of 256 bytes
  ULNA_KERNEL_POOL,             // output, input: UlnaPool
  ULNA_KERNEL_REDUCE,           // output, input: UlnaReduce
  ULNA_KERNEL_SOFTMAX,          // output, input, [row terms (written), whose scale then does the division]: UlnaSoftmax
  ULNA_KERNEL_NORMALIZE,        // output, input, [gain], [bias]: UlnaNormalize
  ULNA_KERNEL_INTERPOLATE,      // output, input, samples: UlnaInterpolate
  ULNA_KERNEL_COPY,             // output, input
  ULNA_KERNEL_BORDER,           // output: UlnaBorder
  ULNA_KERNEL_GATHER,           // output, source, indices: UlnaIndexing
  ULNA_KERNEL_SCATTER,          // output, updates, indices: UlnaIndexing
  ULNA_KERNEL_DENSIFY,          // output, stored elements, each compressed level's segments and indices: UlnaDensify
  ULNA_KERNEL_UNPACK_INT4,      // output, bytes that hold two channels each, [scale], [index]: UlnaUnpackInt4
  ULNA_KERNEL_ARG_EXTREME,      // output, input: UlnaArgExtreme
  ULNA_KERNEL_TOP_K,            // indices, input, values (written): UlnaTopK
  ULNA_KERNEL_CUMSUM,           // output, input: UlnaCumsum
  ULNA_KERNEL_DETECT,           // boxes; classes, scores, count, workspace (written); encodings, anchors, scores
  ULNA_KERNEL_INTEGER_CELL,     // see UlnaIntegerCell
  ULNA_KERNEL_RESCALE_SUMS,     // output, whole numbers held as floats: UlnaRescale
  ULNA_KERNEL_MULTIPLY_UNPACKED,  // output, input, weights, [what the sums start from]: UlnaUnpacked
  ULNA_KERNEL_COUNT
} UlnaKernel;

// The places that one output reads, counted from its own place in the input.
typedef struct UlnaTaps {
  int64_t height, width, row_stride, column_stride;
} UlnaTaps;

typedef enum UlnaArithmetic {
  ULNA_ARITHMETIC_FLOAT,
  ULNA_ARITHMETIC_HALF_WEIGHTS,  // Float arithmetic on weights that are kept as float16.
  ULNA_ARITHMETIC_HALF,          // All in float16, so a vector has twice the channels.
  ULNA_ARITHMETIC_PAIRS,         // Dot products of two 16-bit integers. These sums alone can be output as they are.
  ULNA_ARITHMETIC_BYTES,         // Dot products of four bytes.
  ULNA_ARITHMETIC_MATRICES,      // Dot products of eight bytes, for two pixels at once.
  ULNA_ARITHMETIC_COUNT
} UlnaArithmetic;

// Packed weights are panels of up to `panel_vectors` vectors of output channels. A panel starts with these rows of
// vectors. A row of weights follows for each lane's worth of each tap's run.
typedef enum UlnaPanelRow {
  ULNA_PANEL_START,  // What the sum starts from.
  ULNA_PANEL_SCALE,
  ULNA_PANEL_SUM,    // Of the weights, as a float, for inputs whose zero point differs from row to row.
  ULNA_PANEL_EXTRA,  // What is added after scaling, or else the slope below zero.
  ULNA_PANEL_HEADER_ROWS
} UlnaPanelRow;

// Row terms are two words for each pixel. Where the output is bytes, the first is an int32 term of the sum. Otherwise
// they are floats: what ULNA_PANEL_SUM is multiplied by, and the pixel's scale.
typedef struct UlnaConvolve {
  UlnaTaps taps;
  int64_t run;  // Neighbouring elements that each tap reads. 1 for depthwise.
  // Each group has the step's channels and its own panels. Outputs lie `group_channels` elements apart.
  int64_t groups, group_channels, group_input_stride;
  int64_t arithmetic, panel_vectors;
  // Weights have four bits, and each two rows share a row of bytes. A tap's rows end with one of float16 scales for it.
  int64_t nibbles;
  int64_t scaled, sloped, rounded;
  // Integer sums start from the bits of 1.5 * 2^23 and stay within 2^22 of them, so they can be read as floats.
  int64_t offset_sums;
  int64_t low, high;    // Floats. For bytes they bound what `narrow_steps` is given.
  int64_t weight_zero;  // Depthwise only. A convolution takes it from its row terms.
} UlnaConvolve;

// Output channels lie along the weights' channel axis. Either they or the elements of a run are neighbours.
typedef struct UlnaPack {
  int64_t taps, tap_stride, run, element_stride;
  int64_t arithmetic, panel_vectors, nibbles;
  int64_t input_zero, weight_zero;
  int64_t multiplier;  // A float that multiplies the scales.
  int64_t offset_sums;
  int64_t prescaled;  // Whether real weights and biases are multiplied by their scales, which then are one.
} UlnaPack;

// As in UlnaPack, either the weights' channels or the elements of a run are neighbours. In the first case all are
// float32. In the second, all may be float16 instead; or the weights are int8, and the inputs float32, int16 or bytes,
// whose start is int32. Without masks, such a run is at least a vector of inputs.
typedef struct UlnaUnpacked {
  int64_t run, element_stride;
} UlnaUnpacked;

typedef struct UlnaWindowSums {
  UlnaTaps taps;
  int64_t multiplier;
} UlnaWindowSums;

typedef struct UlnaQuantizeRows {
  int64_t asymmetric;
} UlnaQuantizeRows;

// Rows and columns count tiles of `tile` by `tile` outputs. The transformed points of a tile lie `point_stride` apart.
typedef struct UlnaWinograd {
  int64_t tile, point_stride;
  int64_t pixel_row, pixel_column, residual_row, residual_column;  // Strides within a tile.
  int64_t height, width;                                           // Of the image, in pixels.
  int64_t low, high, output_zero;                                  // Floats.
} UlnaWinograd;

// An elementwise chain works on one running value, x. `a` and `b` are numbers or places, as each operation says. The
// places are the temporaries and then the operands. Only LOAD converts an operand of any type; MUL and ADD_SCALED also
// convert bytes to float32. Bytes that LOAD and MUL convert to float32 are counted from the whole number b.
typedef enum UlnaOperation {
  ULNA_OP_LOAD,        // x = place a
  ULNA_OP_SAVE,        // temporary a = x
  ULNA_OP_AFFINE,      // x * a + b
  ULNA_OP_CLAMP,       // between a and b
  ULNA_OP_ADD_SCALED,  // x + place a * b
  ULNA_OP_SELECT,      // x ? place a : place b
  // x and place a; where a is negative, x and the number b.
  ULNA_OP_MOVE,
  ULNA_OP_ADD,
  ULNA_OP_SUB,
  ULNA_OP_MUL,
  ULNA_OP_DIV,
  ULNA_OP_MIN,
  ULNA_OP_MAX,
  ULNA_OP_PRELU,
  ULNA_OP_EQUAL,
  ULNA_OP_LESS,
  ULNA_OP_LESS_EQUAL,
  ULNA_OP_POW,
  ULNA_OP_FLOOR_DIV,
  ULNA_OP_FLOOR_MOD,
  // x alone. From FLOOR on, floats only.
  ULNA_OP_ABS,
  ULNA_OP_SIGN,
  ULNA_OP_SQUARE,
  ULNA_OP_FLOOR,
  ULNA_OP_CEIL,
  ULNA_OP_ROUND,          // Ties go to the even number.
  ULNA_OP_ROUND_AWAY,     // Ties go away from zero.
  ULNA_OP_ROUND_BETWEEN,  // CLAMP and ROUND_AWAY, for bounds within 2^22.
  ULNA_OP_SQRT,
  ULNA_OP_RSQRT,
  ULNA_OP_EXP,
  ULNA_OP_LOG,
  ULNA_OP_SIN,
  ULNA_OP_COS,
  ULNA_OP_TANH,
  ULNA_OP_ELU,
  ULNA_OP_LOGISTIC,
  ULNA_OP_SILU,
  ULNA_OP_HARD_SWISH,
  ULNA_OP_GELU,
  ULNA_OP_COUNT
} UlnaOperation;

// The last x goes to the output. A float becomes an 8-bit or 16-bit integer by rounding and saturating.
typedef struct UlnaInstruction {
  int64_t operation, a, b;
} UlnaInstruction;

typedef enum UlnaReduction { ULNA_REDUCE_SUM, ULNA_REDUCE_PRODUCT, ULNA_REDUCE_MIN, ULNA_REDUCE_MAX } UlnaReduction;

// Along one axis, tap t of pixel i lies at `i * step + t - margin`, and counts only if that is among `size` places.
typedef struct UlnaPoolAxis {
  int64_t step, margin, size;
} UlnaPoolAxis;

// Reduces over taps, channel by channel. Sums of 8-bit elements are int32; other results keep their type.
typedef struct UlnaPool {
  UlnaTaps taps;
  UlnaPoolAxis down, across;
  int64_t reduction;
  int64_t mean;  // Whether sums of floats are divided by the number of taps that count.
} UlnaPool;

// Reduces over channels, with the types of UlnaPool.
typedef struct UlnaReduce {
  int64_t reduction;
} UlnaReduce;

typedef struct UlnaSoftmax {
  int64_t beta;  // A float.
  int64_t logarithm;
} UlnaSoftmax;

// Divides by the root of `share` times the sum of squares plus epsilon, or by `least` if that is more. If `centred`, it
// first takes off `share` times the sum.
typedef struct UlnaNormalize {
  int64_t centred;
  int64_t share, epsilon, least;  // Floats.
} UlnaNormalize;

// A pixel's sample is an int32 index among `count` inputs `stride` apart, and the float weight of the next input.
typedef struct UlnaInterpolate {
  int64_t count, stride;
} UlnaInterpolate;

// Sets the pixels within these distances of the edges to the element whose bits are `value`.
typedef struct UlnaBorder {
  int64_t top, bottom, left, right, value;
} UlnaBorder;

enum { ULNA_MAX_INDEX_DEPTH = 8, ULNA_MAX_SPARSE_LEVELS = 8 };

typedef enum UlnaStrayIndex { ULNA_STRAY_IS_ERROR, ULNA_STRAY_IS_CLAMPED, ULNA_STRAY_IS_SKIPPED } UlnaStrayIndex;

// A pixel's `depth` indices, along their operand's channel axis, move its place in a gather's source or a scatter's
// output. Each must be below its limit.
typedef struct UlnaIndexing {
  int64_t depth, limits[ULNA_MAX_INDEX_DEPTH], strides[ULNA_MAX_INDEX_DEPTH];
  int64_t stray;
  int64_t adds;  // Scatter only. 1 adds to what is there; 2 does so for booleans.
} UlnaIndexing;

// A pixel's index, which must be below the limit, moves its place in the bytes and in the scales.
typedef struct UlnaUnpackInt4 {
  int64_t limit, bytes_stride, scale_stride;
} UlnaUnpackInt4;

// One axis of a sparse tensor's traversal. A dense level has no segments.
typedef struct UlnaSparseLevel {
  int64_t size, stride;
  int64_t segments, indices;  // How many there are.
} UlnaSparseLevel;

// The step is one pixel, whose channels are the whole dense tensor.
typedef struct UlnaDensify {
  int64_t stored, depth;
  UlnaSparseLevel levels[ULNA_MAX_SPARSE_LEVELS];
} UlnaDensify;

// The number of the first tap that holds the extreme, channel by channel; or, with no taps, of the first such channel.
typedef struct UlnaArgExtreme {
  UlnaTaps taps;
  int64_t least;
} UlnaArgExtreme;

typedef struct UlnaTopK {
  int64_t count;
} UlnaTopK;

// Each channel of a pixel starts a run of `length` elements.
typedef struct UlnaCumsum {
  int64_t length, output_stride, input_stride, exclusive;
} UlnaCumsum;

// Non-maximum suppression. The step is one pixel, with a channel for each box. Its workspace has 2 floats for each box
// and 4 for each detection.
typedef struct UlnaDetect {
  int64_t classes, encoding_stride, score_stride;
  int64_t detections, classes_per_detection;
  int64_t per_class;                // Not zero to suppress within each class, and keep this many of each.
  int64_t score_scale, score_zero;  // Floats, as are the rest.
  int64_t least_score, most_overlap;
  int64_t y_scale, x_scale, height_scale, width_scale;
} UlnaDetect;

// mantissa * 2^(exponent - 31)
typedef struct UlnaMultiplier {
  int64_t mantissa, exponent;
} UlnaMultiplier;

// Makes int8 steps between the bounds, and stores them in any type after adding `shift`.
typedef struct UlnaRescale {
  UlnaMultiplier by;
  int64_t zero, low, high, shift;
} UlnaRescale;

typedef struct UlnaGate {
  UlnaMultiplier input, recurrent, peephole, gain;
  int64_t least_variance;  // Stands for a variance below one.
} UlnaGate;

// The operands are the output, the input's sums, the last output's, the int16 cell state and a workspace (both
// written), [int16 peepholes], and for layer norms [int16 gains], [int32 biases]. The sums are whole numbers held as
// floats. In them and the last four, the input, forget, cell and output gates' elements lie side by side.
typedef struct UlnaIntegerCell {
  UlnaGate gates[4];
  UlnaRescale hidden;
  int64_t coupled;           // There are no elements for the input gate.
  int64_t whole_bits, clip;  // Of the cell state.
} UlnaIntegerCell;
