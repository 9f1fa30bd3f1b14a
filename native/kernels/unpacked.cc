// A float product that reads its weights where they lie. For a few pixels that is quicker than packing them first.
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {
namespace {

// Calls body(outputs, inputs) with the addresses of kHeight pixels, or of one.
template <int kHeight, class Body>
ULNA_INLINE void in_tiles(const Call& call, Body&& body) {
  const bool by_rows = call.columns == 1;
  const Operand output = call.operands[0], input = call.operands[1];
  const ptrdiff_t lines = by_rows ? 1 : call.rows, length = by_rows ? call.rows : call.columns;
  const ptrdiff_t to_stride = by_rows ? output.row : output.column, from_stride = by_rows ? input.row : input.column;
  for (ptrdiff_t y = 0; y < lines; y++) {
    ptrdiff_t x = 0;
    while (x != length) {
      const auto take = [&](auto height) ULNA_LAMBDA {
        char *outputs[height], *inputs[height];
        unroll<height>([&](auto m) ULNA_LAMBDA {
          outputs[m] = output.at(y, 0) + (x + m) * to_stride, inputs[m] = input.at(y, 0) + (x + m) * from_stride;
        });
        body(outputs, inputs), x += height;
      };
      kHeight > 1 && length - x >= kHeight ? take(Index<kHeight>{}) : take(Index<1>{});
    }
  }
}

// Lane i of the result is the sum of vector i.
template <int kCount>
ULNA_INLINE Floats sum_each(const Floats (&vectors)[kCount]) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    Floats halved[kCount / 2];
    unroll<kCount / 2>([&](auto i) ULNA_LAMBDA {
      const Floats a = vectors[i], b = vectors[i + kCount / 2];
      halved[i] = zip<0>(a, b, Count<kLanes>{}) + zip<1>(a, b, Count<kLanes>{});
    });
    return sum_each(halved);
  }
}

// A channel's weights are neighbours.
void along_runs(const Call& call, ptrdiff_t run) {
  const Operand weights = call.operands[2];
  for (ptrdiff_t channel = 0; channel < call.channels; channel += kLanes) {
    const ptrdiff_t count = min<ptrdiff_t>(kLanes, call.channels - channel);
    const char* rows[kLanes];
    unroll<kLanes>([&](auto c) ULNA_LAMBDA {
      rows[c] = weights.data + (channel + min<ptrdiff_t>(c, count - 1)) * weights.channel;
    });
    in_tiles<kLanes == 4 ? 2 + 2 * ULNA_MULTIPLIES_BY_LANE : 1>(
        call, [&]<int kHeight>(char*(&outputs)[kHeight], char*(&inputs)[kHeight]) ULNA_LAMBDA {
          Floats sums[kHeight][kLanes] = {};
          in_vectors(run, [&](ptrdiff_t k, ptrdiff_t elements) ULNA_LAMBDA {
            const auto read = [&](const char* from)
                                  ULNA_LAMBDA { return load_as<float, float>(from + 4 * k, elements); };
            Floats values[kHeight];
            unroll<kHeight>([&](auto m) ULNA_LAMBDA { values[m] = read(inputs[m]); });
            unroll<kLanes>([&](auto c) ULNA_LAMBDA {
              const Floats own = read(rows[c]);
              unroll<kHeight>([&](auto m) ULNA_LAMBDA { sums[m][c] = multiply_add(values[m], own, sums[m][c]); });
            });
          });
          unroll<kHeight>([&](auto m)
                              ULNA_LAMBDA { store_first(outputs[m] + 4 * channel, sum_each(sums[m]), 4 * count); });
        });
  }
}

// An element's weights are neighbours. A few elements go through all channels, so that memory is read in order.
void across_channels(const Call& call, ptrdiff_t run, ptrdiff_t stride) {
  constexpr ptrdiff_t kElementsTogether = 32;
  for (ptrdiff_t first = 0; first < run; first += kElementsTogether) {
    const ptrdiff_t end = min(run, first + kElementsTogether);
    const auto take = [&](auto width, ptrdiff_t channel, ptrdiff_t count) ULNA_LAMBDA {
      constexpr int kWidth = width;
      const auto read = [&](const char* from, int v)
                            ULNA_LAMBDA { return load_as<float, float>(from + 4 * (channel + v * kLanes), count); };
      in_tiles<kLanes == 8 ? 2 : 4>(
          call, [&]<int kHeight>(char*(&outputs)[kHeight], char*(&inputs)[kHeight]) ULNA_LAMBDA {
            Floats sums[kHeight][kWidth];
            over_tile<kHeight, kWidth>([&](auto m, auto v)
                                           ULNA_LAMBDA { sums[m][v] = first ? read(outputs[m], v) : Floats{}; });
            for (ptrdiff_t k = first; k < end; k++) {
              Floats row[kWidth];
              unroll<kWidth>([&](auto v) ULNA_LAMBDA { row[v] = read(call.operands[2].data + k * stride, v); });
              over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
                sums[m][v] = multiply_add(splat<Floats>(load<float>(inputs[m] + 4 * k)), row[v], sums[m][v]);
              });
            }
            over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
              store_first(outputs[m] + 4 * (channel + v * kLanes), sums[m][v], 4 * count);
            });
          });
    };
    ptrdiff_t channel = 0;
    for (; channel + 4 * kLanes <= call.channels; channel += 4 * kLanes) take(Index<4>{}, channel, kLanes);
    for (; channel < call.channels; channel += kLanes)
      take(Index<1>{}, channel, min<ptrdiff_t>(kLanes, call.channels - channel));
  }
}

}  // namespace

UlnaStatus multiply_unpacked(const Call& call) {
  const UlnaUnpacked& p = call.as<UlnaUnpacked>();
  p.element_stride == sizeof(float) ? along_runs(call, p.run) : across_channels(call, p.run, p.element_stride);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
