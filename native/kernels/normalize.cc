// Kernels that rescale each pixel's channels by what they find in them: softmax, and layer and RMS normalization.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

// Combines term(channel, count) over a pixel's channels. Lanes beyond them count as `neutral`.
template <class Combine, class Term>
ULNA_INLINE float over_channels(ptrdiff_t channels, float neutral, Combine combine, Term&& term) {
  Floats even = floats(neutral), odd = even;
  ptrdiff_t done = 0;
  for (; done + 2 * kLanes <= channels; done += 2 * kLanes) {
    even = combine(even, term(done, kLanes)), odd = combine(odd, term(done + kLanes, kLanes));
  }
  in_vectors(channels - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    even = combine(even, lane_numbers<Ints>() < static_cast<int32_t>(count) ? term(done + c, count) : floats(neutral));
  });
  return fold(combine(even, odd), combine);
}

ULNA_INLINE Floats read(const char* row, ptrdiff_t channel, ptrdiff_t count) {
  return load_as<float, float>(row + 4 * channel, count);
}

}  // namespace

// Beta is not negative.
UlnaStatus softmax(const Call& call) {
  const float beta = float_of(call.as<UlnaSoftmax>().beta), rate = beta * kLog2E;
  const bool logarithm = call.as<UlnaSoftmax>().logarithm;
  const Operand output = call.operands[0], input = call.operands[1];
  const ptrdiff_t channels = call.channels;
  float peaks[kPixelsInFlight], sums[kPixelsInFlight];
  in_passes(
      call,
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        peaks[i] = over_channels(channels, -kInfinity, kMax, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          return read(input.at(y, x), c, count);
        });
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        sums[i] = over_channels(channels, 0, kAdd, [&, peak = peaks[i]](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          const Floats power = (read(input.at(y, x), c, count) - peak) * rate;
          const Floats weight = power < -126.0f ? Floats{} : two_to_the(power);
          store_first(output.at(y, x) + 4 * c, weight, 4 * count);
          return weight;
        });
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        char* const to = output.at(y, x);
        const auto finish = [&](auto&& value) ULNA_LAMBDA {
          in_vectors(channels, [&](ptrdiff_t c, ptrdiff_t count)
                                   ULNA_LAMBDA { store_first(to + 4 * c, value(c, count), 4 * count); });
        };
        if (!logarithm)
          return finish([&, scale = 1 / sums[i]](ptrdiff_t c, ptrdiff_t count) { return read(to, c, count) * scale; });
        finish([&, shift = log(floats(sums[i]))](ptrdiff_t c, ptrdiff_t count) {
          return (read(input.at(y, x), c, count) - peaks[i]) * beta - shift;
        });
      });
  return ULNA_OK;
}

UlnaStatus normalize(const Call& call) {
  const UlnaNormalize p = call.as<UlnaNormalize>();
  const Operand output = call.operands[0], input = call.operands[1];
  const char *const gain = call.operands[2].data, *const bias = call.operands[3].data;
  const ptrdiff_t channels = call.channels;
  const float share = 1.0f / static_cast<float>(channels);
  float means[kPixelsInFlight] = {}, scales[kPixelsInFlight];
  in_passes(
      call,
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        if (!p.centred) return;
        means[i] = share * over_channels(channels, 0, kAdd, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
                     return read(input.at(y, x), c, count);
                   });
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        const float squares = over_channels(channels, 0, kAdd, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          const Floats deviation = read(input.at(y, x), c, count) - means[i];
          return deviation * deviation;
        });
        scales[i] = 1 / __builtin_sqrtf(squares * share + float_of(p.epsilon));
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        in_vectors(channels, [&, mean = means[i], scale = scales[i]](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          Floats value = (read(input.at(y, x), c, count) - mean) * scale;
          if (gain) value *= read(gain, c, count);
          if (bias) value += read(bias, c, count);
          store_first(output.at(y, x) + 4 * c, value, 4 * count);
        });
      });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
