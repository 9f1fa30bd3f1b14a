// Linear interpolation along one axis. A bilinear resize is two of these.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

// read(address, count) gives a vector of V from elements of `kSize` bytes.
template <class V, ptrdiff_t kSize, class Read>
void between_neighbours(const Call& call, Read read) {
  constexpr ptrdiff_t kResult = sizeof(V{}[0]), kWidth = kVectorBytes / kResult;
  const UlnaInterpolate p = call.as<UlnaInterpolate>();
  const Operand output = call.operands[0], input = call.operands[1], samples = call.operands[2];
  const ptrdiff_t channels = call.channels;
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    const uint32_t last = p.count - 1, index = min(load<uint32_t>(samples.at(y, x)), last);
    const float share = load<float>(samples.at(y, x) + 4);
    const char* first = input.at(y, x) + index * p.stride;
    const char* second = index < last && share != 0 ? first + p.stride : first;
    char* to = output.at(y, x);
    const auto blend = [&, weight = splat<V>(share)](auto vectors, ptrdiff_t count) ULNA_LAMBDA {
      V results[vectors];
      unroll<vectors>([&](auto v) ULNA_LAMBDA {
        const V a = read(first + v * kWidth * kSize, count), b = read(second + v * kWidth * kSize, count);
        results[v] = multiply_add(b - a, weight, a);
      });
      unroll<vectors>([&](auto v) ULNA_LAMBDA { store_first(to + v * kVectorBytes, results[v], count * kResult); });
      first += vectors * count * kSize, second += vectors * count * kSize, to += vectors * count * kResult;
    };
    for (ptrdiff_t fours = channels / (4 * kWidth); fours > 0; fours--) blend(Index<4>{}, kWidth);
    in_vectors<kWidth>(channels % (4 * kWidth),
                       [&](ptrdiff_t, ptrdiff_t count) ULNA_LAMBDA { blend(Index<1>{}, count); });
  });
}

}  // namespace

UlnaStatus interpolate(const Call& call) {
  if (call.operands[0].type == ULNA_TYPE_FLOAT16) {
#if ULNA_HAS_HALF_ARITHMETIC
    between_neighbours<HalfFloats, 2>(
        call, [](const char* from, ptrdiff_t count) ULNA_LAMBDA { return load_first<HalfFloats>(from, 2 * count); });
    return ULNA_OK;
#else
    return ULNA_BAD_PROGRAM;
#endif
  }
  with_type(call.operands[1].type, [&]<class Stored>(Tag<Stored>) {
    between_neighbours<Floats, sizeof(Stored)>(
        call, [](const char* from, ptrdiff_t count) ULNA_LAMBDA { return load_as<float, Stored>(from, count); });
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
