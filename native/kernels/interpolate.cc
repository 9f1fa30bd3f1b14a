// Linear interpolation along one axis. A bilinear resize is two of these.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

UlnaStatus interpolate(const Call& call) {
  const UlnaInterpolate p = call.as<UlnaInterpolate>();
  const Operand output = call.operands[0], input = call.operands[1], samples = call.operands[2];
  const ptrdiff_t channels = call.channels;
  with_type(input.type, [&](auto tag) {
    using Stored = typename decltype(tag)::Type;
    each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
      const uint32_t last = p.count - 1, index = min(load<uint32_t>(samples.at(y, x)), last);
      const Floats weight = splat<Floats>(load<float>(samples.at(y, x) + 4));
      const char* const first = input.at(y, x) + index * p.stride;
      const char* const second = index < last && weight[0] != 0 ? first + p.stride : first;
      char* const to = output.at(y, x);
      in_vectors(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
        const Floats a = load_as<float, Stored>(first + c * sizeof(Stored), count);
        const Floats b = load_as<float, Stored>(second + c * sizeof(Stored), count);
        store_first(to + 4 * c, multiply_add(b - a, weight, a), 4 * count);
      });
    });
  });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
