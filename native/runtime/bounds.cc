// The checks that all steps share: operands, bands, and reaches against buffers.
#include "native/runtime/bounds.h"

namespace ulna {
namespace {

// Far above any real size, and low enough that sums of a few such numbers cannot overflow.
constexpr int64_t kFar = int64_t{1} << 44;

bool near(int64_t value) { return value > -kFar && value < kFar; }

bool product_is_near(int64_t a, int64_t b, int64_t* product) {
  return !__builtin_mul_overflow(a, b, product) && near(*product);
}

bool is_sound(const UlnaOperand& operand, const Code& code) {
  for (const int64_t stride : operand.strides) {
    if (!near(stride)) return false;
  }
  return operand.buffer >= 0 && operand.buffer < code.header.buffers && operand.type >= 0 &&
         operand.type < ULNA_TYPE_COUNT && near(operand.offset);
}

}  // namespace

Reach Reach::times(int64_t count, int64_t stride) const {
  int64_t span;
  if (!valid || !near(low) || !near(high) || count < 1 || count > INT32_MAX || !near(stride) ||
      !product_is_near(count - 1, stride, &span)) {
    return {0, 0, false};
  }
  return span < 0 ? Reach{low + span, high} : Reach{low, high + span};
}

Reach Bounds::channels(int operand) const {
  return Reach::bytes(element(operand)).times(step.channels, stride(operand, ULNA_CHANNEL_AXIS));
}

Reach Bounds::dense(int operand, int64_t count) {
  require(stride(operand, ULNA_CHANNEL_AXIS) == element(operand));
  return Reach::bytes(element(operand)).times(count, element(operand));
}

void Bounds::touch(int operand, unsigned types, Reach pixel, const Reach* limit) {
  touch_rows(operand, types, pixel.times(step.columns, stride(operand, ULNA_COLUMN_AXIS)), limit);
}

void Bounds::touch_fixed(int operand, unsigned types, Reach all) {
  require(stride(operand, ULNA_ROW_AXIS) == 0);
  touch_rows(operand, types, all);
}

bool Bounds::fits_window(const UlnaOperand& operand, Reach row) const {
  const UlnaBuffer& window = code_.buffers[operand.buffer];
  const int64_t stride = operand.strides[ULNA_ROW_AXIS];
  int64_t advance, first, last, merged;
  return stage_.axis == ULNA_BANDS_OF_ROWS && stride >= 0 && !operand.strides[0] && !operand.strides[1] &&
         !operand.strides[2] && product_is_near(step.advance, stride, &advance) && advance == window.advance &&
         product_is_near(step.begin, stride, &first) && product_is_near(step.end - 1, stride, &last) &&
         product_is_near(stage_.merge - 1, advance, &merged) && merged + advance + window.keep <= window.size &&
         operand.offset + first + row.low >= window.origin &&
         operand.offset + last + merged + row.high <= window.origin + window.size;
}

void Bounds::touch_rows(int index, unsigned types, Reach row, const Reach* limit) {
  const UlnaOperand& operand = operands_[index];
  const UlnaBuffer& buffer = code_.buffers[operand.buffer];
  touched_ |= 1u << index;
  Reach all = limit ? *limit : row.times(step.rows, operand.strides[ULNA_ROW_AXIS]);
  for (int axis = 0; axis < ULNA_OUTER_AXES; axis++) all = all.times(stage_.outer[axis], operand.strides[axis]);
  if (!require(present(index) && (types >> operand.type & 1) && row.valid && all.valid)) return;
  if (reaches_ && all.low < reaches_[index].low) reaches_[index].low = all.low;
  if (reaches_ && all.high > reaches_[index].high) reaches_[index].high = all.high;
  if (buffer.kind == ULNA_BUFFER_WINDOW) {
    require(fits_window(operand, row));
  } else {
    require(operand.offset + all.low >= 0 && operand.offset + all.high <= buffer.size);
  }
  const bool is_constant = buffer.kind == ULNA_BUFFER_MODEL || buffer.kind == ULNA_BUFFER_EMBEDDED ||
                           buffer.kind == ULNA_BUFFER_PACKED || buffer.kind == ULNA_BUFFER_PASSING;
  require(at_load_ ? is_constant : buffer.kind != ULNA_BUFFER_PASSING);
}

void Bounds::writes(int operand) {
  const int64_t kind = code_.buffers[operands_[operand].buffer].kind;
  require(at_load_ ? operand == 0 && (kind == ULNA_BUFFER_PACKED || kind == ULNA_BUFFER_PASSING)
                   : kind == ULNA_BUFFER_OUTPUT || kind == ULNA_BUFFER_ARENA || kind == ULNA_BUFFER_WINDOW ||
                         kind == ULNA_BUFFER_VARIABLE);
}

bool Bounds::verdict() {
  writes(0);
  for (int i = 0; i < step.operands; i++) require(present(i) == (touched_ >> i & 1));
  return sound_;
}

bool stays_in_bounds(const Code& code, const UlnaStage& stage, const Step& step, bool at_load, Reach* reaches) {
  const UlnaStep& s = *step.step;
  for (int64_t i = 0; i < s.operands; i++) {
    if (!is_sound(step.operands[i], code)) return false;
  }
  Bounds bounds(code, stage, step, at_load, reaches);
  if (!bounds.between(s.rows, 1, INT32_MAX) || !bounds.between(s.columns, 1, INT32_MAX) ||
      !bounds.between(s.channels, 1, INT32_MAX) || !bounds.between(s.advance, 1, INT32_MAX) ||
      !bounds.between(s.begin, INT32_MIN, INT32_MAX) || !bounds.between(s.end, s.begin + 1, INT32_MAX) ||
      s.rows * s.columns > kFar / s.channels) {
    return false;
  }
  switch (s.kernel) {
#define ULNA_CHECK(NAME, name, splits_channels)                          \
  case ULNA_KERNEL_##NAME:                                               \
    bounds.require(splits_channels || stage.axis == ULNA_BANDS_OF_ROWS); \
    check::name(bounds);                                                 \
    return bounds.verdict();
    ULNA_KERNELS(ULNA_CHECK)
    default:
      return false;
  }
}

}  // namespace ulna
