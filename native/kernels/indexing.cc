// Kernels whose addresses come from data: gather, scatter and densify. Each checks every index before it uses it.
#include "native/isa/conversions.h"
#include "native/kernels/bytes.h"

namespace ulna::ULNA_TIER {
namespace {

// Calls move(to, from) for each pixel, with one of the two displaced by the pixel's indices. `Index`, if given,
// is the type of a pixel's only one.
template <bool kScatters, class Index = void, class Move>
__attribute__((noinline)) UlnaStatus move_indexed(const Call& call, Move move) {
  constexpr bool kOnlyOne = !kSame<Index, void>;
  const UlnaIndexing& p = call.as<UlnaIndexing>();
  const Operand output = call.operands[0], input = call.operands[1], indices = call.operands[2];
  const ptrdiff_t columns = call.columns, depth = kOnlyOne ? 1 : p.depth;
  const int64_t stray = p.stray, first_limit = p.limits[0], first_stride = p.strides[0];
  const auto index_at = [wide = kOnlyOne ? kSame<Index, int64_t> : indices.type == ULNA_TYPE_INT64](const char* place)
                            ULNA_LAMBDA -> int64_t { return wide ? load<int64_t>(place) : load<int32_t>(place); };
  for (ptrdiff_t y = 0; y < call.rows; y++) {
    char* to = output.at(y, 0);
    const char *from = input.at(y, 0), *next = indices.at(y, 0);
    for (ptrdiff_t x = 0; x < columns; x++, to += output.column, from += input.column, next += indices.column) {
      ptrdiff_t offset = 0;
      const auto advance = [&](int64_t index, int64_t limit, int64_t stride) ULNA_LAMBDA {
        if (__builtin_expect(static_cast<uint64_t>(index) >= static_cast<uint64_t>(limit), 0)) {
          if (stray != ULNA_STRAY_IS_CLAMPED) return false;
          index = index < 0 ? 0 : limit - 1;
        }
        offset += index * stride;
        return true;
      };
      bool inside = advance(index_at(next), first_limit, first_stride);
#pragma GCC unroll 1
      for (ptrdiff_t i = 1; i < depth; i++) {
        inside &= advance(index_at(next + i * indices.channel), p.limits[i], p.strides[i]);
      }
      if (inside) {
        kScatters ? move(to + offset, from) : move(to, from + offset);
      } else if (stray == ULNA_STRAY_IS_ERROR) {
        return ULNA_INDEX_OUT_OF_RANGE;
      }
    }
  }
  return ULNA_OK;
}

template <bool kScatters>
UlnaStatus copy_indexed(const Call& call) {
  const ptrdiff_t size = call.channels * kTypeBytes[call.operands[0].type];
  const auto by_one_index = [&](auto move) ULNA_LAMBDA {
    return call.operands[2].type == ULNA_TYPE_INT64 ? move_indexed<kScatters, int64_t>(call, move)
                                                    : move_indexed<kScatters, int32_t>(call, move);
  };
  if (call.as<UlnaIndexing>().depth == 1) {
    // Moving an element or a few vectors takes less time than the rest of the general loop.
    if (size == 4) return by_one_index([](char* to, const char* from) ULNA_LAMBDA { __builtin_memmove(to, from, 4); });
    if (size == 1) return by_one_index([](char* to, const char* from) ULNA_LAMBDA { *to = *from; });
    if (size % kVectorBytes == 0 && size <= 4 * kVectorBytes) {
      return by_one_index([size](char* to, const char* from) ULNA_LAMBDA {
#pragma GCC unroll 1
        for (ptrdiff_t at = 0; at < size; at += kVectorBytes) store(to + at, load<Bytes>(from + at));
      });
    }
  }
  return with_copier(size, [&](auto move) { return move_indexed<kScatters>(call, move); });
}

template <class T, auto kCombine>
UlnaStatus combine_indexed(const Call& call) {
  using V = Vector<T, kVectorBytes / sizeof(T)>;
  return move_indexed<true>(call, [size = call.channels * sizeof(T)](char* to, const char* from) ULNA_LAMBDA {
    in_vectors<kVectorBytes>(size, [&](ptrdiff_t i, ptrdiff_t count) ULNA_LAMBDA {
      store_first(to + i, kCombine(load_first<V>(to + i, count), load_first<V>(from + i, count)), count);
    });
  });
}

class Densifier {
 public:
  explicit Densifier(const Call& call)
      : p_(call.as<UlnaDensify>()), stored_(call.operands[1].data), element_(kTypeBytes[call.operands[0].type]) {}

  // `node` numbers the places of the level above; `arrays` starts with the next compressed level's.
  bool expand(char* to, int64_t depth, int64_t node, const Operand* arrays) const {
    if (depth == p_.depth) {
      if (node >= p_.stored) return false;
      copy_run(to, stored_ + node * element_, element_);
      return true;
    }
    const UlnaSparseLevel& level = p_.levels[depth];
    if (!level.segments) {
      for (int64_t i = 0; i < level.size; i++) {
        if (node > INT32_MAX || !expand(to + i * level.stride, depth + 1, node * level.size + i, arrays)) return false;
      }
      return true;
    }
    if (node + 1 >= level.segments) return false;
    const int64_t begin = load<int32_t>(arrays[0].data + 4 * node), end = load<int32_t>(arrays[0].data + 4 * node + 4);
    if (begin < 0 || end > level.indices || end - begin > level.size) return false;
    for (int64_t child = begin; child < end; child++) {
      const int64_t i = load<int32_t>(arrays[1].data + 4 * child);
      if (i < 0 || i >= level.size || !expand(to + i * level.stride, depth + 1, child, arrays + 2)) return false;
    }
    return true;
  }

 private:
  const UlnaDensify& p_;
  const char* const stored_;
  const ptrdiff_t element_;
};

}  // namespace

UlnaStatus gather(const Call& call) { return copy_indexed<false>(call); }

// Integers are added without a sign, so that they wrap.
UlnaStatus scatter(const Call& call) {
  const int64_t adds = call.as<UlnaIndexing>().adds;
  const UlnaType type = call.operands[0].type;
  if (!adds) return copy_indexed<true>(call);
  if (type == ULNA_TYPE_FLOAT32) return combine_indexed<float, kAdd>(call);
  if (type == ULNA_TYPE_INT64) return combine_indexed<uint64_t, kAdd>(call);
  if (type == ULNA_TYPE_INT32) return combine_indexed<uint32_t, kAdd>(call);
  return adds == 1 ? combine_indexed<uint8_t, kAdd>(call) : combine_indexed<uint8_t, kMax>(call);
}

UlnaStatus densify(const Call& call) {
  const Operand output = call.operands[0];
  __builtin_memset(output.data, 0, call.channels * kTypeBytes[output.type]);
  return Densifier(call).expand(output.data, 0, 0, call.operands + 2) ? ULNA_OK : ULNA_INDEX_OUT_OF_RANGE;
}

UlnaStatus unpack_int4(const Call& call) {
  constexpr int kPairs = kVectorBytes / 2;
  using Pairs = Vector<uint16_t, kPairs>;
  const Operand output = call.operands[0], input = call.operands[1], scales = call.operands[2],
                indices = call.operands[3];
  const UlnaUnpackInt4 p = call.as<UlnaUnpackInt4>();
  UlnaStatus status = ULNA_OK;
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    const int64_t index = indices.data ? load<int32_t>(indices.at(y, x)) : 0;
    if (index < 0 || index >= p.limit) return void(status = ULNA_INDEX_OUT_OF_RANGE);
    const char* const from = input.at(y, x) + index * p.bytes_stride;
    float scale = 1;
    if (scales.data) {
      const char* const own = scales.at(y, x) + index * p.scale_stride;
      scale = scales.type == ULNA_TYPE_FLOAT16 ? from_half(Halves{load<uint16_t>(own)})[0] : load<float>(own);
    }
    in_vectors<kVectorBytes>(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const auto packed = load_first<Vector<uint8_t, kPairs>>(from + c / 2, (count + 1) / 2);
      const Pairs wide = __builtin_convertvector(packed, Pairs);
      const Bytes steps = (as<Bytes>((wide | wide << 4) & 0x0f0f) ^ 8) - 8;
      if (!scales.data) return store_first(output.at(y, x) + c, steps, count);
      Floats parts[4];
      bytes_to_floats<int8_t>(reinterpret_cast<const char*>(&steps), 0, parts);
      unroll<4>([&](auto i) ULNA_LAMBDA {
        if (i * kLanes < count)
          store_first(output.at(y, x) + 4 * (c + i * kLanes), parts[i] * scale, 4 * (count - i * kLanes));
      });
    });
  });
  return status;
}

}  // namespace ulna::ULNA_TIER
