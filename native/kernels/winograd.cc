// The transforms of Winograd's 3x3 convolution, for tiles of 2x2 and 4x4 outputs. Between them lies one matrix product
// for each point of a tile. The points are 0, 1, -1 and infinity, or for the larger tile 0, infinity, and a near and a
// far pair on either side of zero.
//
// Bytes take the same way exactly. Their filters are scaled to whole numbers, by 4 or 576, and the sums may wrap: the
// result is right modulo 2^32, and the compiler has made sure that this is enough to tell it. Tiers that cannot
// multiply 16-bit pairs take bytes through floats.
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {
namespace {

#if ULNA_HAS_PAIRS
using Widened = int16_t;
using SumsOfBytes = Words;
#else
using Widened = float;
using SumsOfBytes = Floats;
#endif

// Halves need the pairs with a third of the rounding error, and integers need whole numbers.
template <class V>
constexpr bool kIsHalf = sizeof(V{}[0]) == 2 && !kSame<V, Shorts>;
template <class V>
constexpr float kNear = kIsHalf<V> ? 0.625f : 1;
template <class V>
constexpr float kFar = kIsHalf<V> ? 1.5f : 2;

// a + factor * b, for a constant factor.
template <class V>
ULNA_INLINE V plus(V a, float factor, V b) {
  if (factor == 1 || factor == -1) return factor == 1 ? a + b : a - b;
  return multiply_add(splat<V>(factor), b, a);
}

template <class V>
ULNA_INLINE void spread(const V (&d)[4], V (&out)[4]) {
  out[0] = d[0] - d[2], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
}

template <class V>
ULNA_INLINE void spread(const V (&d)[6], V (&out)[6]) {
  constexpr float kA = kNear<V>, kB = kFar<V>;
  const V even = plus(d[4], -kB * kB, d[2]), odd = plus(d[3], -kB * kB, d[1]);
  const V far_even = plus(d[4], -kA * kA, d[2]), far_odd = plus(d[3], -kA * kA, d[1]);
  out[0] = plus(far_even, -kB * kB, plus(d[2], -kA * kA, d[0]));
  out[1] = plus(even, kA, odd), out[2] = plus(even, -kA, odd);
  out[3] = plus(far_even, kB, far_odd), out[4] = plus(far_even, -kB, far_odd);
  out[5] = plus(plus(d[5], -kA * kA, d[3]), -kB * kB, far_odd);
}

template <class V>
ULNA_INLINE void gather(const V (&m)[4], V (&out)[2]) {
  out[0] = m[0] + m[1] + m[2], out[1] = m[1] - m[2] + m[3];
}

// The last point's factor is applied here, as in the filters it would overflow 16 bits.
template <class V>
ULNA_INLINE void gather(const V (&m)[6], V (&out)[4]) {
  const V even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  out[0] = m[0] + even + far_even;
  constexpr float kA = kNear<V>, kB = kFar<V>;
  out[1] = plus(splat<V>(kA) * odd, kB, far_odd), out[2] = plus(splat<V>(kA * kA) * even, kB * kB, far_even);
  out[3] = plus(plus(splat<V>(kA * kA * kA) * odd, kB * kB * kB, far_odd), 4, m[5]);
}

// Transforms read(i, j) along j and then along i, and calls write(j, results along i).
template <int kIn, int kOut, class Transform, class Read, class Write>
ULNA_INLINE void both_ways(Transform transform, Read&& read, Write&& write) {
  using V = decltype(read(0, 0));
  V halfway[kIn][kOut];
  unroll<kIn>([&](auto i) ULNA_LAMBDA {
    V line[kIn];
    unroll<kIn>([&](auto j) ULNA_LAMBDA { line[j] = read(i, j); });
    transform(line, halfway[i]);
  });
  unroll<kOut>([&](auto j) ULNA_LAMBDA {
    V line[kIn], results[kOut];
    unroll<kIn>([&](auto i) ULNA_LAMBDA { line[i] = halfway[i][j]; });
    transform(line, results);
    write(j, results);
  });
}

// Calls body(first, count). Without masks there is at least one vector of channels, and the last steps back to be
// whole.
template <int kWidth, class Body>
ULNA_INLINE void in_whole_vectors(ptrdiff_t channels, Body&& body) {
  if constexpr (ULNA_HAS_MASKS) return in_vectors<kWidth>(channels, body);
  for (ptrdiff_t first = 0; first < channels; first += kWidth) body(min(first, channels - kWidth), ptrdiff_t{kWidth});
}

// The input is padded to whole tiles. Points are numbered down the columns. Bytes are centred, to fit 16 bits.
template <int kTile, class Stored, class T>
void transform_input(const Call& call) {
  constexpr int kWidth = kVectorBytes / sizeof(T);
  using V = Vector<T, kWidth>;
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand points = call.operands[0], input = call.operands[1];
  const ptrdiff_t channels = call.channels;
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    in_whole_vectors<kWidth>(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* const from = input.at(row, column) + c * sizeof(Stored);
      char* to = points.at(row, column) + c * sizeof(T);
      const auto read = [&](int y, int x) ULNA_LAMBDA {
        const char* const pixel = from + y * p.pixel_row + x * p.pixel_column;
        V values;
        if constexpr (kSame<T, float>) {
          values = load_as<T, Stored>(pixel, count);
        } else {
          values = __builtin_convertvector(load_first<Vector<Stored, kWidth>>(pixel, count * sizeof(Stored)), V);
        }
        return kSame<Stored, uint8_t> ? values - 128 : values;
      };
      const auto write = [&](int, const V(&results)[kTile + 2]) ULNA_LAMBDA {
        unroll<kTile + 2>([&](auto y)
                              ULNA_LAMBDA { store_first(to, results[y], count * sizeof(T)), to += p.point_stride; });
      };
      both_ways<kTile + 2, kTile + 2>([](auto& in, auto& out) ULNA_LAMBDA { spread(in, out); }, read, write);
    });
  });
}

template <int kTile>
ULNA_INLINE Floats true_sum(Words scaled, Words start) {
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  const Ints sum = kTile == 2 ? as<Ints>(scaled) >> 2 : as<Ints>(scaled * kInverseOfNine) >> 6;
  return to_floats(as<Ints>(as<Words>(sum) + start));
}

template <int kTile, class V>
ULNA_INLINE V true_sum(V sum, V start) {
  return sum + start;
}

template <class V>
struct RealOf : Tag<V> {};
template <>
struct RealOf<Words> : Tag<Floats> {};

template <int kTile, class V, bool kToBytes>
void transform_output(const Call& call) {
  using Real = typename RealOf<V>::Type;
  constexpr int kElement = sizeof(V{}[0]);
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand output = call.operands[0], points = call.operands[1], residual = call.operands[3];
  const char *const bias = call.operands[2].data, *const factors = call.operands[4].data;
  const Real low = splat<Real>(float_of(p.low)), high = splat<Real>(float_of(p.high));
  const Floats zero = splat<Floats>(float_of(p.output_zero));
  const Bytes flip = splat<Bytes>((output.type == ULNA_TYPE_INT8) == kSame<DotByte, int8_t> ? 0 : 128);
  const bool capped = float_of(p.high) < __builtin_inff();
  const ptrdiff_t channels = call.channels, first_row = call.first_row;
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    const ptrdiff_t height = min<ptrdiff_t>(kTile, p.height - (first_row + row) * kTile);
    const ptrdiff_t width = min<ptrdiff_t>(kTile, p.width - column * kTile);
    const bool is_whole = height == kTile && width == kTile;
    in_whole_vectors<kVectorBytes / kElement>(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const auto read = [&](const char* from)
                            ULNA_LAMBDA { return load_first<V>(from + kElement * c, kElement * count); };
      const auto each = [](auto&& body) ULNA_LAMBDA { over_tile<kTile, kTile>(body); };
      // A tile at the image's edge goes through memory, which keeps the whole ones free of branches.
      const auto each_inside = [&](auto&& body) ULNA_LAMBDA {
#pragma GCC unroll 1
        for (ptrdiff_t y = 0; y < height; y++) {
#pragma GCC unroll 1
          for (ptrdiff_t x = 0; x < width; x++) body(y, x);
        }
      };
      char* const corner = output.at(row, column) + c * (kToBytes ? 1 : kElement);
      // Hiding the strides keeps the compiler from working out every place ahead, and spilling them all.
      const ptrdiff_t down = pinned(p.pixel_row), across = pinned(p.pixel_column);
      const auto place = [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA { return corner + y * down + x * across; };
      const char* from = points.at(row, column) - p.point_stride;
      const V start = bias ? read(bias) : V{};
      const Real factor = as<Real>(factors ? read(factors) : V{});
      Real values[kTile][kTile];
      both_ways<kTile + 2, kTile>(
          [](auto& in, auto& out) ULNA_LAMBDA { gather(in, out); },
          [&](int, int) ULNA_LAMBDA { return read(from = opaque(from + p.point_stride)); },
          [&](int y, const V(&sums)[kTile]) ULNA_LAMBDA {
            unroll<kTile>([&](auto x) ULNA_LAMBDA { values[y][x] = true_sum<kTile>(sums[x], start); });
          });
      if constexpr (kToBytes) {
        Vector<uint8_t> pixels[kTile][kTile];
        Vector<uint8_t> edge[kTile][kTile];
        unroll<kTile>([&](auto y) ULNA_LAMBDA {
          const auto steps = [&](int x) ULNA_LAMBDA {
            return clamp(multiply_add(values[y][x % kTile], factor, zero), low, high);
          };
          const Bytes bytes = narrow_steps(steps(0), steps(1), steps(2), steps(3)) ^ flip;
          unroll<kTile>([&](auto x) ULNA_LAMBDA { pixels[y][x] = slice<x * kLanes, kLanes>(bytes); });
        });
        if (is_whole) return each([&](auto y, auto x) ULNA_LAMBDA { store_first(place(y, x), pixels[y][x], count); });
        each([&](auto y, auto x) ULNA_LAMBDA { edge[y][x] = pixels[y][x]; });
        each_inside([&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA { store_first(place(y, x), edge[y][x], count); });
      } else {
        const auto finish = [&](auto&& over, V(&tile)[kTile][kTile]) ULNA_LAMBDA {
          if (residual.data) {
            const ptrdiff_t its_down = pinned(p.residual_row), its_across = pinned(p.residual_column);
            over([&](auto y, auto x)
                     ULNA_LAMBDA { tile[y][x] += read(residual.at(row, column) + y * its_down + x * its_across); });
          }
          if (factors)
            over([&](auto y, auto x) ULNA_LAMBDA { tile[y][x] = tile[y][x] < 0 ? tile[y][x] * factor : tile[y][x]; });
          if (capped) over([&](auto y, auto x) ULNA_LAMBDA { tile[y][x] = min(high, tile[y][x]); });
          over([&](auto y, auto x) ULNA_LAMBDA { store_first(place(y, x), max(low, tile[y][x]), kElement * count); });
        };
        if (is_whole) return finish(each, values);
        V edge[kTile][kTile];
        each([&](auto y, auto x) ULNA_LAMBDA { edge[y][x] = values[y][x]; });
        finish(each_inside, edge);
      }
    });
  });
}

template <class Body>
UlnaStatus with_tile(const Call& call, Body&& body) {
  call.as<UlnaWinograd>().tile == 2 ? body(Index<2>{}) : body(Index<4>{});
  return ULNA_OK;
}

}  // namespace

UlnaStatus winograd_input(const Call& call) {
  return with_tile(call, [&](auto tile) {
    const UlnaType type = call.operands[1].type;
    if (type == ULNA_TYPE_FLOAT32) transform_input<tile, float, float>(call);
    if (type == ULNA_TYPE_INT8) transform_input<tile, int8_t, Widened>(call);
    if (type == ULNA_TYPE_UINT8) transform_input<tile, uint8_t, Widened>(call);
#if ULNA_HAS_HALF_ARITHMETIC
    if (type == ULNA_TYPE_FLOAT16) transform_input<tile, _Float16, _Float16>(call);
#endif
  });
}

UlnaStatus winograd_output(const Call& call) {
  return with_tile(call, [&](auto tile) {
    const UlnaType type = call.operands[0].type;
    if (type == ULNA_TYPE_FLOAT32) transform_output<tile, Floats, false>(call);
    if (kTypeBytes[type] == 1) transform_output<tile, SumsOfBytes, true>(call);
#if ULNA_HAS_HALF_ARITHMETIC
    if (type == ULNA_TYPE_FLOAT16) transform_output<tile, HalfFloats, false>(call);
#endif
  });
}

}  // namespace ulna::ULNA_TIER
