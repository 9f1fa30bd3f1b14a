// The transforms of Winograd's 3x3 convolution, for tiles of 2x2 and 4x4 outputs. Between them lies one matrix product
// for each point of a tile. The points are 0, 1, -1 and infinity, and for the larger tile 2 and -2 as well.
//
// Bytes take the same way exactly. Their filters are scaled to whole numbers, by 4 or 576, and the sums may wrap: the
// result is right modulo 2^32, and the compiler has made sure that this is enough to tell it.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

template <int kFactor, class V>
ULNA_INLINE V plus(V a, V b) {
  return multiply_add(splat<V>(kFactor), b, a);
}

template <class V>
ULNA_INLINE void spread(const V (&d)[4], V (&out)[4]) {
  out[0] = d[0] - d[2], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
}

template <class V>
ULNA_INLINE void spread(const V (&d)[6], V (&out)[6]) {
  const V even = plus<-4>(d[4], d[2]), odd = plus<-4>(d[3], d[1]), far_even = d[4] - d[2], far_odd = d[3] - d[1];
  out[0] = plus<4>(far_even, d[0] - d[2]);
  out[1] = even + odd, out[2] = even - odd;
  out[3] = plus<2>(far_even, far_odd), out[4] = plus<-2>(far_even, far_odd);
  out[5] = plus<-4>(d[5] - d[3], far_odd);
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
  out[1] = plus<2>(odd, far_odd), out[2] = plus<4>(even, far_even), out[3] = plus<4>(plus<8>(odd, far_odd), m[5]);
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

// The input is padded to whole tiles. Points are numbered down the columns. Bytes are centred, to fit 16 bits.
template <int kTile, class Stored, class T>
void transform_input(const Call& call) {
  constexpr int kWidth = kVectorBytes / sizeof(T);
  using V = Vector<T, kWidth>;
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand points = call.operands[0], input = call.operands[1];
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    in_vectors<kWidth>(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* const from = input.at(row, column) + c * sizeof(Stored);
      char* to = points.at(row, column) + c * sizeof(T);
      const auto read = [&](int y, int x) ULNA_LAMBDA {
        const char* const pixel = from + y * p.pixel_row + x * p.pixel_column;
        const V values = __builtin_convertvector(load_first<Vector<Stored, kWidth>>(pixel, count * sizeof(Stored)), V);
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
ULNA_INLINE Ints unscaled(Words sum) {
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  return kTile == 2 ? as<Ints>(sum) >> 2 : as<Ints>(sum * kInverseOfNine) >> 6;
}

template <int kTile, class V>
void transform_output(const Call& call) {
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand output = call.operands[0], points = call.operands[1], residual = call.operands[3];
  const char *const bias = call.operands[2].data, *const factors = call.operands[4].data;
  const Floats low = splat<Floats>(float_of(p.low)), high = splat<Floats>(float_of(p.high));
  const Floats zero = splat<Floats>(float_of(p.output_zero));
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    const ptrdiff_t height = p.height - (call.first_row + row) * kTile, width = p.width - column * kTile;
    in_vectors(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* from = points.at(row, column) + 4 * c - p.point_stride;
      const V start = bias ? load_first<V>(bias + 4 * c, 4 * count) : V{};
      const Floats factor = factors ? load_as<float, float>(factors + 4 * c, count) : Floats{};
      const auto write = [&](int y, const V(&sums)[kTile]) ULNA_LAMBDA {
        if (y >= height) return;
        char* const to = output.at(row, column) + y * p.pixel_row + c * output.channel;
        if constexpr (kSame<V, Floats>) {
          unroll<kTile>([&](auto x) ULNA_LAMBDA {
            if (x >= width) return;
            Floats value = sums[x] + start;
            if (residual.data) {
              const ptrdiff_t within = y * p.residual_row + x * p.residual_column + 4 * c;
              value += load_as<float, float>(residual.at(row, column) + within, count);
            }
            if (factors) value = value < 0.0f ? value * factor : value;
            store_first(to + x * p.pixel_column, clamp(value, low, high), 4 * count);
          });
        } else {
          const auto steps = [&](int x) ULNA_LAMBDA {
            const Floats sum = to_floats(as<Ints>(as<Words>(unscaled<kTile>(sums[x % kTile])) + start));
            return round_to_int(clamp(multiply_add(sum, factor, zero), low, high));
          };
          const Ints a = steps(0), b = steps(1), d = steps(2), e = steps(3);
          const bool is_signed = output.type == ULNA_TYPE_INT8;
          const Bytes bytes = is_signed ? narrow(Tag<int8_t>{}, a, b, d, e) : narrow(Tag<uint8_t>{}, a, b, d, e);
          unroll<kTile>([&](auto x) ULNA_LAMBDA {
            if (x < width) store_first(to + x * p.pixel_column, slice<x * kLanes, kLanes>(bytes), count);
          });
        }
      };
      both_ways<kTile + 2, kTile>(
          [](auto& in, auto& out) ULNA_LAMBDA { gather(in, out); },
          [&](int, int) ULNA_LAMBDA { return load_first<V>(from += p.point_stride, 4 * count); }, write);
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
    if constexpr (ULNA_HAS_PAIRS) {
      if (type == ULNA_TYPE_INT8) transform_input<tile, int8_t, int16_t>(call);
      if (type == ULNA_TYPE_UINT8) transform_input<tile, uint8_t, int16_t>(call);
    }
  });
}

UlnaStatus winograd_output(const Call& call) {
  return with_tile(call, [&](auto tile) {
    if (call.operands[1].type == ULNA_TYPE_FLOAT32) return transform_output<tile, Floats>(call);
    if constexpr (ULNA_HAS_PAIRS) transform_output<tile, Words>(call);
  });
}

}  // namespace ulna::ULNA_TIER
