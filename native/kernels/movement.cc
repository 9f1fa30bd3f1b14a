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

template <class T>
ULNA_INLINE void copy_each(char* to, ptrdiff_t to_stride, const char* from, ptrdiff_t from_stride, ptrdiff_t total) {
  in_vectors<4>(total, [&](ptrdiff_t, ptrdiff_t count) ULNA_LAMBDA {
    for (ptrdiff_t i = 0; i < count; i++, to += to_stride, from += from_stride) store(to, load<T>(from));
  });
}

// The input's columns and the output's channels are neighbours, at least kSide of each. Squares of them are turned in
// registers. The last square along each side steps back to be whole, unless only a thin edge is left.
template <class T, int kSide>
void copy_transposed(const Walk& walk) {
  const Operand output = walk.operands[0], input = walk.operands[1];
  const auto in_squares = [](ptrdiff_t size) { return size % kSide <= kSide / 8 ? size - size % kSide : size; };
  const ptrdiff_t columns = in_squares(walk.columns), channels = in_squares(walk.channels);
  for (ptrdiff_t y = 0; y < walk.rows; y++) {
    for (ptrdiff_t c = channels; c < walk.channels; c++) {
      copy_each<T>(output.at(y, 0) + c * sizeof(T), output.column, input.at(y, 0) + c * input.channel, sizeof(T),
                   columns);
    }
    for (ptrdiff_t x = columns; x < walk.columns; x++) {
      copy_each<T>(output.at(y, x), sizeof(T), input.at(y, x), input.channel, walk.channels);
    }
    for (ptrdiff_t x = 0; x < columns; x += kSide) {
      char* const to = output.at(y, min(x, columns - kSide));
      const char* const from = input.at(y, min(x, columns - kSide));
      for (ptrdiff_t next = 0; next < channels; next += kSide) {
        const ptrdiff_t c = min(next, channels - kSide);
        Vector<T, kSide> square[kSide];
        unroll<kSide>([&](auto i) ULNA_LAMBDA { square[i] = load<Vector<T, kSide>>(from + (c + i) * input.channel); });
        transpose(square);
        unroll<kSide>([&](auto i) ULNA_LAMBDA { store(to + i * output.column + c * sizeof(T), square[i]); });
      }
    }
  }
}

// With the largest square that fits. False if none does.
template <class T, int kSide = (kVectorBytes / sizeof(T) < 16 ? kVectorBytes / sizeof(T) : 16)>
ULNA_INLINE bool try_transposing(const Walk& walk) {
  if constexpr (kSide >= 4) {
    if (min(walk.columns, walk.channels) < kSide) return try_transposing<T, kSide / 2>(walk);
    copy_transposed<T, kSide>(walk);
  }
  return kSide >= 4;
}

template <class T>
ULNA_INLINE void fill(char* to, T element, ptrdiff_t count) {
  const ptrdiff_t size = count * sizeof(T);
  if (size >= 8 * kVectorBytes && (sizeof(T) == 1 || !element)) return void(__builtin_memset(to, element, size));
  fill_run(to, repeated(element), size);
}

template <class T>
void copy_elements(const Walk& walk) {
  const ptrdiff_t channels = walk.channels, to_stride = walk.operands[0].channel,
                  from_stride = walk.operands[1].channel;
  if (to_stride == sizeof(T) && from_stride == 0) {
    return each_line(walk, [&](char* to, const char* from) ULNA_LAMBDA { fill(to, load<T>(from), channels); });
  }
  if (to_stride == sizeof(T) && walk.operands[1].column == sizeof(T) && try_transposing<T>(walk)) return;
  each_line(walk,
            [&](char* to, const char* from) ULNA_LAMBDA { copy_each<T>(to, to_stride, from, from_stride, channels); });
}

__attribute__((noinline)) UlnaStatus copy_strided(const Call& call) {
  const Walk walk(call, 2);
  const ptrdiff_t element = kTypeBytes[walk.operands[0].type], size = walk.channels * element;
  if (walk.operands[0].channel != element || walk.operands[1].channel != element) {
    with_element_size(element, [&](auto tag) { copy_elements<typename decltype(tag)::Type>(walk); });
  } else if (size) {
    with_copier(size, [&](auto move) ULNA_LAMBDA { each_line(walk, move); });
  }
  return ULNA_OK;
}

ULNA_INLINE bool is_one_run(const Call& call, ptrdiff_t element) {
  const bool dense = call.operands[0].channel == element && call.operands[1].channel == element;
  return call.rows * call.columns == 1 && (dense || call.channels == 1);
}

ULNA_INLINE void look_up_run(const Table& table, char* to, const char* from, ptrdiff_t size) {
  in_vectors<kVectorBytes>(size,
                           [&](ptrdiff_t i, ptrdiff_t count) ULNA_LAMBDA { table.apply(to + i, from + i, count); });
}

__attribute__((noinline)) UlnaStatus look_up_strided(const Call& call) {
  const Walk walk(call, 2);
  const Table table(call.operands[2].data);
  const ptrdiff_t channels = walk.channels, to_stride = walk.operands[0].channel,
                  from_stride = walk.operands[1].channel;
  each_line(walk, [&](char* to, const char* from) ULNA_LAMBDA {
    if (to_stride == 1 && from_stride == 1) return look_up_run(table, to, from, channels);
    const BytewiseTable one_by_one(call.operands[2].data);
    for (ptrdiff_t c = 0; c < channels; c++) one_by_one.apply(to + c * to_stride, from + c * from_stride, 1);
  });
  return ULNA_OK;
}

}  // namespace

UlnaStatus copy(const Call& call) {
  const ptrdiff_t element = kTypeBytes[call.operands[0].type], size = call.channels * element;
  const Operand &output = call.operands[0], &input = call.operands[1];
  if (is_one_run(call, element) && size == 4) {
    // Many are a lone size or index, for which a masked vector is slow.
    store(output.data, load<uint32_t>(input.data));
  } else if (is_one_run(call, element) && size < kLibraryRunBytes) {
    copy_run(output.data, input.data, size);
  } else if (call.rows * call.columns == 1 && output.channel == element && input.channel == 0) {
    with_element_size(element,
                      [&]<class T>(Tag<T>) ULNA_LAMBDA { fill(output.data, load<T>(input.data), call.channels); });
  } else {
    return copy_strided(call);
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
  if (!is_one_run(call, 1)) return look_up_strided(call);
  look_up_run(Table(call.operands[2].data), call.operands[0].data, call.operands[1].data, call.channels);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
