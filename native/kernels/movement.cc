// Kernels that move elements without arithmetic: strided copy, padding and table look-up.
#include "native/kernels/bytes.h"

namespace ulna::ULNA_TIER {
namespace {

template <class Body>
ULNA_INLINE void each_line(const Walk& walk, Body&& body) {
  const Operand output = walk.operands[0], input = walk.operands[1];
  for (ptrdiff_t y = 0, rows = walk.rows, columns = walk.columns; y < rows; y++) {
    char* to = output.at(y, 0);
    const char* from = input.at(y, 0);
    for (ptrdiff_t x = 0; x < columns; x++, to += output.column, from += input.column) body(to, from);
  }
}

// The input's columns and the output's channels are neighbours. Squares of them are turned in registers.
template <class T>
void copy_transposed(const Walk& walk) {
  const Operand output = walk.operands[0], input = walk.operands[1];
  const ptrdiff_t columns = walk.columns, channels = walk.channels;
  for (ptrdiff_t y = 0; y < walk.rows; y++) {
    for (ptrdiff_t x = 0; x < columns; x += kLanes) {
      const ptrdiff_t width = min<ptrdiff_t>(kLanes, columns - x);
      in_vectors(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
        Words square[kLanes];
        unroll<kLanes>([&](auto i) ULNA_LAMBDA {
          square[i] = load_as<uint32_t, T>(input.at(y, x) + (c + min<ptrdiff_t>(i, count - 1)) * input.channel, width);
        });
        transpose(square);
        unroll<kLanes>([&](auto i) ULNA_LAMBDA {
          if (i >= width) return;
          store_first(output.at(y, x + i) + c * sizeof(T), __builtin_convertvector(square[i], Vector<T>),
                      count * sizeof(T));
        });
      });
    }
  }
}

template <class T>
void copy_elements(const Walk& walk) {
  const ptrdiff_t channels = walk.channels, to_stride = walk.operands[0].channel,
                  from_stride = walk.operands[1].channel;
  if (to_stride == sizeof(T) && from_stride == 0) {
    return each_line(walk, [&](char* to, const char* from)
                               ULNA_LAMBDA { fill_run(to, repeated(load<T>(from)), channels * sizeof(T)); });
  }
  if constexpr (sizeof(T) <= 4) {
    const bool turns = to_stride == sizeof(T) && walk.operands[1].column == sizeof(T);
    if (turns && min<ptrdiff_t>(walk.columns, kLanes) * min<ptrdiff_t>(channels, kLanes) * 4 > kLanes * kLanes) {
      return copy_transposed<T>(walk);
    }
  }
  each_line(walk, [&](char* to, const char* from) ULNA_LAMBDA {
    in_vectors<4>(channels, [&](ptrdiff_t, ptrdiff_t count) ULNA_LAMBDA {
      for (ptrdiff_t i = 0; i < count; i++, to += to_stride, from += from_stride) store(to, load<T>(from));
    });
  });
}

}  // namespace

UlnaStatus copy(const Call& call) {
  const Walk walk(call, 2);
  const ptrdiff_t element = kTypeBytes[walk.operands[0].type], size = walk.channels * element;
  if (walk.operands[0].channel != element || walk.operands[1].channel != element) {
    with_element_size(element, [&](auto tag) { copy_elements<typename decltype(tag)::Type>(walk); });
  } else if (size) {
    with_copier(size, [&](auto move) ULNA_LAMBDA { each_line(walk, move); });
  }
  return ULNA_OK;
}

UlnaStatus border(const Call& call) {
  const UlnaBorder p = call.as<UlnaBorder>();
  const Operand output = call.operands[0];
  const ptrdiff_t element = kTypeBytes[output.type], pixel = call.channels * element;
  Bytes pattern = {};
  with_element_size(element, [&]<class T>(Tag<T>) { pattern = repeated(static_cast<T>(p.value)); });
  const auto set = [&](ptrdiff_t y, ptrdiff_t x, ptrdiff_t count) ULNA_LAMBDA {
    if (output.column == pixel) return fill_run(output.at(y, x), pattern, count * pixel);
    for (ptrdiff_t i = 0; i < count; i++) fill_run(output.at(y, x + i), pattern, pixel);
  };
  for (ptrdiff_t y = 0; y < call.rows; y++) {
    const bool edge = call.first_row + y < p.top || call.first_row + y >= call.step->rows - p.bottom;
    set(y, 0, edge ? call.columns : p.left);
    if (!edge) set(y, call.columns - p.right, p.right);
  }
  return ULNA_OK;
}

UlnaStatus lookup(const Call& call) {
  const Walk walk(call, 2);
  const Table table(call.operands[2].data);
  const ptrdiff_t channels = walk.channels, to_stride = walk.operands[0].channel,
                  from_stride = walk.operands[1].channel;
  each_line(walk, [&](char* to, const char* from) ULNA_LAMBDA {
    if (to_stride == 1 && from_stride == 1) {
      in_vectors<kVectorBytes>(channels,
                               [&](ptrdiff_t i, ptrdiff_t count) ULNA_LAMBDA { table.apply(to + i, from + i, count); });
    } else {
      const BytewiseTable one_by_one(call.operands[2].data);
      for (ptrdiff_t c = 0; c < channels; c++) one_by_one.apply(to + c * to_stride, from + c * from_stride, 1);
    }
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
