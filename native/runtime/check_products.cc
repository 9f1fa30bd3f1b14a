// What the kernels of convolutions and matrix products touch.
#include "native/runtime/bounds.h"

namespace ulna::check {
namespace {

// What an arithmetic's kernels read, and what they can write.
struct Format {
  int64_t depth, channels, row_bytes;
  unsigned inputs, outputs;
  int64_t tap_bytes = 0;  // After each tap's rows.
};

// The depth is zero for an arithmetic that the tier lacks.
Format format_of(const Tier& tier, int64_t arithmetic) {
  if (arithmetic < 0 || arithmetic >= ULNA_ARITHMETIC_COUNT || !tier.has[arithmetic]) return {};
  const int64_t lanes = tier.lanes;
  switch (arithmetic) {
    case ULNA_ARITHMETIC_HALF_WEIGHTS:
      return {1, lanes, 2 * lanes, kFloat, kFloat | kByte};
    case ULNA_ARITHMETIC_HALF:
      return {1, 2 * lanes, 4 * lanes, kHalf, kHalf};
    case ULNA_ARITHMETIC_PAIRS:
      return {2, lanes, 4 * lanes, kInt16, kFloat | kByte | kInt32};
    case ULNA_ARITHMETIC_BYTES:
      return {4, lanes, 4 * lanes, kByte, kFloat | kByte};
    case ULNA_ARITHMETIC_MATRICES:
      return {8, lanes, 8 * lanes, kByte, kFloat | kByte};
    default:
      return {1, lanes, 4 * lanes, kFloat, kFloat | kByte};
  }
}

// Only the tier's own way to multiply bytes has nibbles. A row here is a pair of them.
Format format_of(const Tier& tier, int64_t arithmetic, bool nibbles) {
  const Format format = format_of(tier, arithmetic);
  if (!nibbles) return format;
  const int64_t own = tier.has[ULNA_ARITHMETIC_BYTES] ? 4 : tier.has[ULNA_ARITHMETIC_PAIRS] ? 2 : 1;
  if (arithmetic == ULNA_ARITHMETIC_HALF_WEIGHTS || (format.depth != own && format.depth != 8)) return {};
  return {2 * own, tier.lanes, own * tier.lanes, format.inputs, kFloat, 2 * tier.lanes};
}

Reach repeated(Reach unit, int64_t count) { return unit.times(count, unit.high); }

Reach packed(const Bounds& b, const Format& format, int64_t height, int64_t width, int64_t run) {
  if (!format.depth || run < 1 || run > INT32_MAX) return {0, 0, false};
  Reach one_run = repeated(Reach::bytes(format.row_bytes), (run + format.depth - 1) / format.depth);
  one_run.high += format.tap_bytes;
  Reach vector = repeated(repeated(one_run, width), height);
  vector.high += ULNA_PANEL_HEADER_ROWS * 4 * b.tier.lanes;
  return repeated(vector, (b.step.channels + format.channels - 1) / format.channels);
}

unsigned point_types(const Tier& tier, unsigned integers) {
  return kFloat | (tier.has[ULNA_ARITHMETIC_HALF] ? kHalf : 0) | (tier.has[ULNA_ARITHMETIC_PAIRS] ? integers : 0);
}

// The images that go with points of a type.
unsigned image_types(const Tier& tier, UlnaType points) {
  if (points == ULNA_TYPE_FLOAT32) return tier.has[ULNA_ARITHMETIC_PAIRS] ? kFloat : kFloat | kByte;
  return points == ULNA_TYPE_FLOAT16 ? kHalf : kByte;
}

const UlnaWinograd* winograd(Bounds& b, int operands, int points, unsigned types) {
  const auto* p = b.parameters<UlnaWinograd>(operands);
  if (!p || !b.require(p->tile == 2 || p->tile == 4)) return nullptr;
  b.require(b.tier.has_masks || b.step.channels >= 4 * b.tier.lanes / b.element(points));
  b.touch(points, types, b.dense(points).times((p->tile + 2) * (p->tile + 2), p->point_stride));
  return p;
}

}  // namespace

void convolve(Bounds& b) {
  const auto* p = b.parameters<UlnaConvolve>(6);
  if (!p || !b.between(p->panel_vectors, 1, 4) || !b.between(p->run, 1, INT32_MAX)) return;
  const Format format = format_of(b.tier, p->arithmetic, p->nibbles);
  const int64_t depth = format.depth, panel = p->panel_vectors * format.channels;
  if (!b.require(depth) || !b.between(p->group_channels, 0, INT32_MAX)) return;
  b.require(!b.splits_channels() || (b.step.begin == 0 && b.step.end == panel && b.step.advance == panel));
  const auto outputs = [&](int i) { return b.dense(i).times(p->groups, p->group_channels * b.element(i)); };
  const Reach window = b.dense(1, (p->run + depth - 1) / depth * depth).over(p->taps);
  b.touch(0, format.outputs, outputs(0));
  b.touch(1, format.inputs, window.times(p->groups, p->group_input_stride));
  b.touch_fixed(2, kAnyType, repeated(packed(b, format, p->taps.height, p->taps.width, p->run), p->groups));
  if (b.present(3)) b.touch(3, format.outputs & (kFloat | kHalf), outputs(3));
  if (b.present(5)) b.touch_fixed(5, format.outputs & (kFloat | kHalf), outputs(5));
  if (b.present(4) || p->nibbles) b.touch(4, kInt32, Reach::bytes(8));
}

void depthwise(Bounds& b) {
  const auto* p = b.parameters<UlnaConvolve>(3);
  if (!p || !b.between(p->weight_zero, -255, 255)) return;
  const bool integer = p->arithmetic == ULNA_ARITHMETIC_BYTES;
  const Format format = format_of(b.tier, p->arithmetic);
  const bool real = p->arithmetic == ULNA_ARITHMETIC_FLOAT || p->arithmetic == ULNA_ARITHMETIC_HALF;
  if (!b.require(format.depth && (integer || real))) return;
  b.touch(0, integer ? kByte : format.outputs, b.dense(0));
  b.touch(1, format.inputs, b.dense(1).over(p->taps));
  b.touch_fixed(2, kAnyType, packed(b, format, 1, p->taps.width, p->taps.height));
  const int64_t column = b.stride(1, ULNA_COLUMN_AXIS), tap = p->taps.column_stride,
                pitch = column < tap ? column : tap;
  if (!integer || !b.between(p->taps.height, 1, kMaxDepthwiseTaps) || !b.between(p->taps.width, 1, kMaxDepthwiseTaps) ||
      !b.require(pitch > 0 && column % pitch == 0 && tap % pitch == 0)) {
    return;
  }
  b.require(column / pitch < kMaxDepthwiseSpan && tap / pitch < kMaxDepthwiseSpan &&
            (p->taps.width - 1) * (tap / pitch) < kMaxDepthwiseSpan);
}

void pack(Bounds& b) {
  const auto* p = b.parameters<UlnaPack>(6);
  if (!p || !b.between(p->panel_vectors, 1, 4) || !b.between(p->weight_zero, -255, 255)) return;
  b.require(b.stride(1, ULNA_CHANNEL_AXIS) == b.element(1) || p->element_stride == b.element(1));
  const Format format = format_of(b.tier, p->arithmetic, p->nibbles);
  b.require(!p->nibbles || (b.type(1) == ULNA_TYPE_INT8 && !p->prescaled));
  if (b.present(5)) b.touch_rows(5, kHalf, b.channels(5).times(p->taps, 2));
  b.touch_rows(0, kAnyType, packed(b, format, 1, p->taps, p->run));
  b.touch_rows(1, kByte | (format.depth == 1 ? kFloat | kHalf : format.inputs),
               b.channels(1).times(p->run, p->element_stride).times(p->taps, p->tap_stride));
  for (int i = 2; i < 5; i++) {
    if (b.present(i)) b.touch_rows(i, kAnyType, b.stride(i, ULNA_CHANNEL_AXIS) ? b.dense(i) : b.channels(i));
  }
}

void multiply_unpacked(Bounds& b) {
  const auto* p = b.parameters<UlnaUnpacked>(4);
  if (!p) return;
  const unsigned reals = b.type(1) == ULNA_TYPE_FLOAT16 && b.tier.has[ULNA_ARITHMETIC_HALF] ? kHalf : kFloat;
  const bool along_runs = p->element_stride == b.element(2), integer = along_runs && b.type(2) == ULNA_TYPE_INT8;
  b.require(along_runs ? b.tier.has_masks || p->run >= 4 * b.tier.lanes / b.element(1) : reals == kFloat);
  b.touch(0, reals, b.dense(0));
  b.touch(1, integer ? kFloat | kInt16 | (b.tier.has[ULNA_ARITHMETIC_BYTES] ? kByte : 0) : reals, b.dense(1, p->run));
  b.touch_fixed(2, integer ? kByte : reals, (along_runs ? b.channels(2) : b.dense(2)).times(p->run, p->element_stride));
  if (b.present(3)) b.touch(3, b.element(1) == 1 ? kInt32 : reals, b.dense(3));
}

void window_sums(Bounds& b) {
  const auto* p = b.parameters<UlnaWindowSums>(2);
  if (!p) return;
  b.touch(0, kInt32, Reach::bytes(8));
  b.touch(1, kByte, b.dense(1).over(p->taps));
}

void quantize_rows(Bounds& b) {
  if (!b.parameters<UlnaQuantizeRows>(3)) return;
  b.touch(0, kByte | kInt16 | kFloat, b.dense(0));
  b.touch(1, kFloat, b.dense(1));
  b.touch(2, kInt32, Reach::bytes(8));
  b.writes(2);
}

void winograd_input(Bounds& b) {
  if (const auto* p = winograd(b, 2, 0, point_types(b.tier, kInt16))) {
    b.touch(1, image_types(b.tier, b.type(0)),
            b.dense(1).over({p->tile + 2, p->tile + 2, p->pixel_row, p->pixel_column}));
  }
}

void winograd_output(Bounds& b) {
  const auto* p = winograd(b, 5, 1, point_types(b.tier, kInt32));
  if (!p) return;
  const unsigned reals = b.type(1) == ULNA_TYPE_FLOAT16 ? kHalf : kFloat;
  const auto touch_image = [&](int operand, unsigned types, int64_t row, int64_t column) {
    const Reach image = b.dense(operand).over({p->height, p->width, row, column});
    if (!b.require(image.valid && b.stride(operand, ULNA_ROW_AXIS) == p->tile * row &&
                   b.stride(operand, ULNA_COLUMN_AXIS) == p->tile * column)) {
      return;
    }
    b.touch_rows(operand, types, b.dense(operand).over({p->tile, p->width, row, column}), &image);
  };
  touch_image(0, image_types(b.tier, b.type(1)), p->pixel_row, p->pixel_column);
  if (b.present(2)) b.touch_fixed(2, type_bit(b.type(1)), b.dense(2));
  if (b.present(4)) b.touch_fixed(4, reals, b.dense(4));
  if (b.present(3)) touch_image(3, reals, p->residual_row, p->residual_column);
}

}  // namespace ulna::check
