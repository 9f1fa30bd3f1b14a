// Kernels that go through the elements of an axis in order: arg max and min, top k, and running sums.
#include "native/kernels/ranking.h"

namespace ulna::ULNA_TIER {
namespace {

// The place of the first element that equals `wanted`, or 0.
template <class T>
ULNA_INLINE ptrdiff_t find(const char* from, ptrdiff_t length, T wanted) {
  constexpr ptrdiff_t kWidth = 16 / sizeof(T);
  using V = Vector<T, kWidth>;
  if (length < kWidth) {
    ptrdiff_t found = 0;
    for (ptrdiff_t i = length; i-- > 0;) found = load<T>(from + i * sizeof(T)) == wanted ? i : found;
    return found;
  }
  // Backwards and without an early exit, since where the extreme lies cannot be predicted.
  ptrdiff_t found = 0;
  for (ptrdiff_t i = length - kWidth;; i = max<ptrdiff_t>(0, i - kWidth)) {
    found = any(load<V>(from + i * sizeof(T)) == wanted) ? i : found;
    if (i == 0) break;
  }
  const auto halves = as<Vector<uint64_t, 2>>(load<V>(from + found * sizeof(T)) == wanted);
  const int bit = halves[0] ? __builtin_ctzll(halves[0]) : halves[1] ? 64 + __builtin_ctzll(halves[1]) : 0;
  return found + bit / (8 * sizeof(T));
}

template <class T, bool kLeast>
void extreme_channel(const Call& call) {
  const Operand output = call.operands[0], input = call.operands[1];
  const ptrdiff_t channels = call.channels;
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    const int64_t place = find(input.at(y, x), channels, extreme_of<T, kLeast>(input.at(y, x), channels));
    output.type == ULNA_TYPE_INT64 ? store(output.at(y, x), place) : store<int32_t>(output.at(y, x), place);
  });
}

template <class T, bool kLeast>
void extreme_tap(const Call& call) {
  using Wide = decltype(T{} + T{});
  const UlnaTaps taps = call.as<UlnaArgExtreme>().taps;
  const Operand output = call.operands[0], input = call.operands[1];
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    in_vectors(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* const from = input.at(y, x) + c * sizeof(T);
      Vector<Wide> best = load_as<Wide, T>(from, count);
      Ints places = {}, place = {};
      each_tap(taps, [&](ptrdiff_t tap) ULNA_LAMBDA {
        const Vector<Wide> values = load_as<Wide, T>(from + tap, count);
        const Ints wins = kLeast ? values < best : values > best;
        best = wins ? values : best, places = wins ? place : places, place += 1;
      });
      if (output.type == ULNA_TYPE_INT32) return store_first(output.at(y, x) + 4 * c, places, 4 * count);
      for (ptrdiff_t i = 0; i < count; i++) store<int64_t>(output.at(y, x) + 8 * (c + i), places[i]);
    });
  });
}

// Calls admit(index) for each element from `start` on that is above `least`, which it may raise.
template <class T, class Admit>
ULNA_INLINE void each_above(const T& least, const char* from, ptrdiff_t start, ptrdiff_t length, Admit&& admit) {
  constexpr ptrdiff_t kWidth = 16 / sizeof(T);
  for (ptrdiff_t first = start; first < length; first += kWidth) {
    if (first + kWidth <= length && !any(load<Vector<T, kWidth>>(from + first * sizeof(T)) > least)) continue;
    for (ptrdiff_t i = first; i < min(first + kWidth, length); i++) {
      if (load<T>(from + i * sizeof(T)) > least) admit(i);
    }
  }
}

// A few are kept in order, which is quicker than a heap.
template <class T>
void top_few_of_row(char* indices, char* values, const char* from, ptrdiff_t length, ptrdiff_t count) {
  const auto kept = [=](ptrdiff_t place) ULNA_LAMBDA { return load<T>(values + place * sizeof(T)); };
  const auto insert = [&](ptrdiff_t index, ptrdiff_t place) ULNA_LAMBDA {
    const T value = load<T>(from + index * sizeof(T));
    for (; place && value > kept(place - 1); place--) {
      store(values + place * sizeof(T), kept(place - 1));
      store(indices + 4 * place, load<int32_t>(indices + 4 * (place - 1)));
    }
    store(values + place * sizeof(T), value), store<int32_t>(indices + 4 * place, index);
  };
  for (ptrdiff_t i = 0; i < count; i++) insert(i, i);
  T least = kept(count - 1);
  each_above(least, from, count, length,
             [&](ptrdiff_t i) ULNA_LAMBDA { insert(i, count - 1), least = kept(count - 1); });
}

template <class T>
void top_of_row(char* indices, char* values, const char* from, ptrdiff_t length, ptrdiff_t count) {
  if (count <= 16) return top_few_of_row<T>(indices, values, from, length, count);
  // Only a damaged program lets the indices' memory change under us. They are bounded all the same.
  const auto value = [=](uint32_t index)
                         ULNA_LAMBDA { return load<T>(from + min<size_t>(index, length - 1) * sizeof(T)); };
  const auto worse = [=](uint32_t a, uint32_t b) ULNA_LAMBDA {
    const T first = value(a), second = value(b);
    return (first < second) | ((first == second) & (a > b));
  };
  Heap<uint32_t, decltype(worse)> kept = {indices, count, worse};
  for (ptrdiff_t i = 0; i < count; i++) kept.set(i, i);
  kept.arrange();
  T least = value(kept.at(0));
  each_above(least, from, count, length, [&](ptrdiff_t i) ULNA_LAMBDA { kept.sink(0, i), least = value(kept.at(0)); });
  while (kept.size) {
    const uint32_t index = kept.pop();
    kept.set(kept.size, index);
    store(values + kept.size * sizeof(T), value(index));
  }
}

template <class T>
void running_sums(const Call& call) {
  constexpr int kWidth = kVectorBytes / sizeof(T);
  using V = Vector<T, kWidth>;
  const UlnaCumsum p = call.as<UlnaCumsum>();
  const Operand output = call.operands[0], input = call.operands[1];
  const auto scan = [&](char* to, const char* from, auto read, auto write) ULNA_LAMBDA {
    decltype(read(from)) total = {};
    for (ptrdiff_t i = 0; i < p.length; i++, to += p.output_stride, from += p.input_stride) {
      const auto before = total;
      total += read(from);
      write(to, p.exclusive ? before : total);
    }
  };
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    if (call.channels == 1) return scan(output.at(y, x), input.at(y, x), load<T>, store<T>);
    in_vectors<kVectorBytes>(call.channels * sizeof(T), [&](ptrdiff_t i, ptrdiff_t size) ULNA_LAMBDA {
      scan(
          output.at(y, x) + i, input.at(y, x) + i,
          [=](const char* from) ULNA_LAMBDA { return load_first<V>(from, size); },
          [=](char* to, V sums) ULNA_LAMBDA { store_first(to, sums, size); });
    });
  });
}

}  // namespace

UlnaStatus arg_extreme(const Call& call) {
  const UlnaArgExtreme& p = call.as<UlnaArgExtreme>();
  with_type(call.operands[1].type, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (!kSame<T, Half> && !kSame<T, int64_t> && !kSame<T, int16_t>) {
      if (p.taps.height) return p.least ? extreme_tap<T, true>(call) : extreme_tap<T, false>(call);
      p.least ? extreme_channel<T, true>(call) : extreme_channel<T, false>(call);
    }
  });
  return ULNA_OK;
}

UlnaStatus top_k(const Call& call) {
  const Operand indices = call.operands[0], input = call.operands[1], values = call.operands[2];
  with_type(input.type, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (!kSame<T, Half>) {
      each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) {
        top_of_row<T>(indices.at(y, x), values.at(y, x), input.at(y, x), call.channels, call.as<UlnaTopK>().count);
      });
    }
  });
  return ULNA_OK;
}

// Integers are added without a sign, so that they wrap.
UlnaStatus cumsum(const Call& call) {
  const UlnaType type = call.operands[0].type;
  if (type == ULNA_TYPE_FLOAT32) running_sums<float>(call);
  if (type == ULNA_TYPE_INT32) running_sums<uint32_t>(call);
  if (type == ULNA_TYPE_INT64) running_sums<uint64_t>(call);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
