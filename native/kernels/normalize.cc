// Kernels that rescale each pixel's channels by what they find in them: softmax, and layer and RMS normalization.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

// Combines term(channel, count) over a pixel's channels. Lanes beyond them count as `neutral`.
template <class Combine, class Term>
ULNA_INLINE float over_channels(ptrdiff_t channels, float neutral, Combine combine, Term&& term) {
  Floats totals[4] = {floats(neutral), floats(neutral), floats(neutral), floats(neutral)};
  ptrdiff_t done = 0;
  for (; done + 4 * kLanes <= channels; done += 4 * kLanes) {
    unroll<4>([&](auto i) ULNA_LAMBDA { totals[i] = combine(totals[i], term(done + i * kLanes, kLanes)); });
  }
  Floats total = combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
  in_vectors(channels - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    const Floats terms = term(done + c, count);
    const auto counted = lane_numbers<Ints>() < static_cast<int32_t>(count);
    total = combine(total, count == kLanes ? terms : counted ? terms : floats(neutral));
  });
  return fold(total, combine);
}

// Writes value(channel, count) for a pixel's channels.
template <class Value>
ULNA_INLINE void write(char* row, ptrdiff_t channels, Value&& value) {
  ptrdiff_t done = 0;
  for (; done + 4 * kLanes <= channels; done += 4 * kLanes) {
    Floats values[4];
    unroll<4>([&](auto i) ULNA_LAMBDA { values[i] = value(done + i * kLanes, kLanes); });
    unroll<4>([&](auto i) ULNA_LAMBDA { store(row + 4 * (done + i * kLanes), values[i]); });
  }
  in_vectors(channels - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
    store_first(row + 4 * (done + c), value(done + c, count), 4 * count);
  });
}

ULNA_INLINE Floats read(const char* row, ptrdiff_t channel, ptrdiff_t count) {
  return load_as<float, float>(row + 4 * channel, count);
}

}  // namespace

// Beta is not negative.
UlnaStatus softmax(const Call& call) {
  const float beta = float_of(call.as<UlnaSoftmax>().beta), rate = beta * kLog2E;
  const bool logarithm = call.as<UlnaSoftmax>().logarithm;
  const Operand output = call.operands[0], input = call.operands[1], terms = call.operands[2];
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
        const char* const from = input.at(y, x);
        char* const to = output.at(y, x);
        const float peak = peaks[i];
        Several totals = {};
        ptrdiff_t done = 0;
        for (; done + kSeveral * kLanes <= channels; done += kSeveral * kLanes) {
          const Several weights = two_to_the((load_several(from + 4 * done) - peak) * rate);
          store_several(to + 4 * done, weights), totals = totals + weights;
        }
        Floats total = totals.parts[0];
        unroll<kSeveral, 1>([&](auto part) ULNA_LAMBDA { total += totals.parts[part]; });
        in_vectors(channels - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          const Floats weights = two_to_the((read(from, done + c, count) - peak) * rate);
          store_first(to + 4 * (done + c), weights, 4 * count);
          total += lane_numbers<Ints>() < static_cast<int32_t>(count) ? weights : Floats{};
        });
        sums[i] = fold(total, kAdd);
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        if (terms.data) return store(terms.at(y, x), Vector<float, 2>{0, 1 / sums[i]});
        char* const to = output.at(y, x);
        if (!logarithm) {
          return write(to, channels, [&, scale = floats(1 / sums[i])](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
            return read(to, c, count) * scale;
          });
        }
        write(to, channels, [&, shift = log(floats(sums[i]))](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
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
  const float share = float_of(p.share);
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
        const float squares =
            over_channels(channels, 0, kAdd, [&, mean = means[i]](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
              const Floats deviation = read(input.at(y, x), c, count) - mean;
              return deviation * deviation;
            });
        scales[i] = 1 / max(float_of(p.least), __builtin_sqrtf(squares * share + float_of(p.epsilon)));
      },
      [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
        const char* const from = input.at(y, x);
        const auto normal = [&, mean = floats(means[i]), scale = floats(scales[i])](ptrdiff_t c, ptrdiff_t count)
                                ULNA_LAMBDA { return (read(from, c, count) - mean) * scale; };
        if (gain && bias) {
          return write(output.at(y, x), channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
            return multiply_add(normal(c, count), read(gain, c, count), read(bias, c, count));
          });
        }
        write(output.at(y, x), channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
          const Floats value = gain ? normal(c, count) * read(gain, c, count) : normal(c, count);
          return bias ? value + read(bias, c, count) : value;
        });
      });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
