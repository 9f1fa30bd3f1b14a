// Runs a chain of elementwise operations on a block of vectors that stays in registers, so that a chain costs one pass
// over memory and one dispatch for each operation and block.
#include "native/kernels/block.h"

namespace ulna::ULNA_TIER {
namespace {

template <class T, int kBlock>
struct Chain {
  using Memory = Blocks<T, kBlock>;
  using V = Memory::V;
  using Block = Memory::Block;
  static constexpr bool kFloat = Memory::kFloat;
  static constexpr int kWidth = Memory::kWidth;

  static ULNA_INLINE V number(int64_t bits) {
    if constexpr (kFloat) return splat<V>(float_of(bits));
    return splat<V>(bits);
  }

  static T integer_operation(int64_t operation, T a, T b) {
    if (operation == ULNA_OP_POW) {
      uint64_t result = 1;
      for (uint64_t base = a; b > 0; b /= 2, base *= base) result *= b % 2 ? base : 1;
      return static_cast<T>(result);
    }
    // Dividing the most negative number by -1 would trap.
    if (b == -1) return operation == ULNA_OP_FLOOR_MOD ? 0 : static_cast<T>(0 - static_cast<uint64_t>(a));
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (operation == ULNA_OP_FLOOR_MOD) return a % b + (rounded_up ? b : 0);
    return a / b - (operation == ULNA_OP_FLOOR_DIV && rounded_up);
  }

  // Operations that are long or rare. False for an integer divided by zero.
  static __attribute__((noinline)) bool in_memory(int64_t operation, V* x, const V* other, const Place place) {
    if constexpr (kFloat) {
      // Four at a time, since one alone would wait for its own results.
      const auto each = [&](auto f) ULNA_LAMBDA {
        for (ptrdiff_t i = 0; i < place.vectors; i += 4) {
          unroll<4>([&](auto j) ULNA_LAMBDA { x[i + j] = f(x[i + j], other[i + j]); });
        }
      };
      if (operation == ULNA_OP_POW) each(power);
      if (operation == ULNA_OP_FLOOR_DIV) each([](V a, V b) ULNA_LAMBDA { return round_down(a / b); });
      if (operation == ULNA_OP_FLOOR_MOD) each(floor_modulo);
      if (operation == ULNA_OP_SIN || operation == ULNA_OP_COS) {
        each([&](V a, V) ULNA_LAMBDA { return far_sine(a, operation == ULNA_OP_COS); });
      }
    } else {
      for (ptrdiff_t i = 0; i < place.vectors; i++) {
        for (ptrdiff_t lane = 0; lane < place.elements(i); lane++) {
          if (operation != ULNA_OP_POW && other[i][lane] == 0) return false;
          x[i][lane] = integer_operation(operation, x[i][lane], other[i][lane]);
        }
      }
    }
    return true;
  }

  template <class Apply>
  static ULNA_INLINE void float_function(int64_t operation, Apply&& apply) {
    switch (operation) {
      case ULNA_OP_FLOOR:
        return apply(round_down);
      case ULNA_OP_ROUND:
        return apply([](V v) ULNA_LAMBDA { return round_even(v); });
      case ULNA_OP_ROUND_AWAY:
        return apply(round_away);
      case ULNA_OP_TRUNCATE:
        return apply(truncate);
      case ULNA_OP_SQRT:
        return apply([](V v) ULNA_LAMBDA { return square_root(v); });
      case ULNA_OP_RSQRT:
        return apply([](V v) ULNA_LAMBDA { return inverse_root(v); });
      case ULNA_OP_EXP:
        return apply(exp);
      case ULNA_OP_LOG:
        return apply(log);
      case ULNA_OP_TANH:
        return apply(tanh);
      case ULNA_OP_ELU:
        return apply([](V v) ULNA_LAMBDA { return v < 0.0f ? exp_minus_one(v) : v; });
      case ULNA_OP_LOGISTIC:
        return apply(logistic);
      case ULNA_OP_SILU:
        return apply([](V v) ULNA_LAMBDA { return v * logistic(v); });
      case ULNA_OP_HARD_SWISH:
        return apply(
            [](V v) ULNA_LAMBDA { return v * clamp(multiply_add(v, floats(1.0f / 6), floats(0.5f)), V{}, floats(1)); });
      default:
        return apply(gelu);
    }
  }

  static ULNA_INLINE bool run_block(const Walk& walk, const Place& place, const UlnaInstruction* first,
                                    const UlnaInstruction* end) {
    Block x = {}, temporaries[ULNA_TEMPORARIES], spare, spare_other;
    const V one = splat<V>(1);
    for (const UlnaInstruction* next = first; next != end; next++) {
      const int64_t operation = next->operation, a = next->a;
      const auto each = [&](auto&& body) ULNA_LAMBDA { unroll<kBlock>([&](auto i) ULNA_LAMBDA { x[i] = body(i); }); };
      const auto unary = [&](auto&& f) ULNA_LAMBDA { each([&](int i) ULNA_LAMBDA { return f(x[i]); }); };
      const auto binary = [&](auto&& f) ULNA_LAMBDA {
        if (a >= 0) return each([&, other = temporaries[a]](int i) ULNA_LAMBDA { return f(x[i], other[i]); });
        unary([&, other = number(next->b)](V v) ULNA_LAMBDA { return f(v, other); });
      };
      switch (operation) {
        case ULNA_OP_LOAD:
          Memory::load_block(x, spare, place, walk.operands[a]);
          break;
        case ULNA_OP_SAVE:
          each([&](int i) ULNA_LAMBDA { return temporaries[a][i] = x[i]; });
          break;
        case ULNA_OP_AFFINE:
          unary([scale = number(a), shift = number(next->b)](V v)
                    ULNA_LAMBDA { return multiply_add(v, scale, shift); });
          break;
        case ULNA_OP_CLAMP:
          unary([low = number(a), high = number(next->b)](V v) ULNA_LAMBDA { return clamp(v, low, high); });
          break;
        case ULNA_OP_ADD_SCALED:
          each([&, scale = number(next->b)](int i)
                   ULNA_LAMBDA { return multiply_add(temporaries[a][i], scale, x[i]); });
          break;
        case ULNA_OP_SELECT:
          each([&](int i) ULNA_LAMBDA { return x[i] != 0 ? temporaries[a][i] : temporaries[next->b][i]; });
          break;
        case ULNA_OP_MOVE:
          binary([](V, V w) ULNA_LAMBDA { return w; });
          break;
        case ULNA_OP_ADD:
          binary(kAdd);
          break;
        case ULNA_OP_SUB:
          binary([](V v, V w) ULNA_LAMBDA { return v - w; });
          break;
        case ULNA_OP_MUL:
          binary(kMultiply);
          break;
        case ULNA_OP_MIN:
          binary([](V v, V w) ULNA_LAMBDA { return min(w, v); });
          break;
        case ULNA_OP_MAX:
          binary([](V v, V w) ULNA_LAMBDA { return max(w, v); });
          break;
        case ULNA_OP_PRELU:
          binary([](V v, V w) ULNA_LAMBDA { return v < 0 ? v * w : v; });
          break;
        case ULNA_OP_EQUAL:
          binary([&](V v, V w) ULNA_LAMBDA { return v == w ? one : V{}; });
          break;
        case ULNA_OP_LESS:
          binary([&](V v, V w) ULNA_LAMBDA { return v < w ? one : V{}; });
          break;
        case ULNA_OP_LESS_EQUAL:
          binary([&](V v, V w) ULNA_LAMBDA { return v <= w ? one : V{}; });
          break;
        case ULNA_OP_ABS:
          unary([](V v) ULNA_LAMBDA { return v <= 0 ? V{} - v : v; });
          break;
        case ULNA_OP_SQUARE:
          unary([](V v) ULNA_LAMBDA { return v * v; });
          break;
        case ULNA_OP_DIV:
          if constexpr (kFloat) {
            binary([](V v, V w) ULNA_LAMBDA { return v / w; });
            break;
          }
          [[fallthrough]];
        case ULNA_OP_SIN:
        case ULNA_OP_COS:
          if constexpr (kFloat) {
            V largest = {};
            unroll<kBlock>([&](auto i) ULNA_LAMBDA { largest = max(largest, magnitude(x[i])); });
            if (fold(largest, kMax) < kNearAngle) {
              unary([turn = floats(operation == ULNA_OP_COS ? 0.5f : 0)](V v)
                        ULNA_LAMBDA { return near_sine(v, turn); });
              break;
            }
          }
          [[fallthrough]];
        case ULNA_OP_POW:
        case ULNA_OP_FLOOR_DIV:
        case ULNA_OP_FLOOR_MOD:
          unroll<kBlock>([&](auto i) ULNA_LAMBDA { spare[i] = x[i], spare_other[i] = number(next->b); });
          if (!in_memory(operation, spare, a < 0 ? spare_other : temporaries[a], place)) return false;
          each([&](int i) ULNA_LAMBDA { return spare[i]; });
          break;
        default:
          if constexpr (kFloat) float_function(operation, unary);
      }
    }
    Memory::store_block(x, spare, place, walk.operands[0]);
    return true;
  }

  static __attribute__((noinline)) UlnaStatus run(const Call& call, const Walk& walk, bool along_columns) {
    const auto* first = reinterpret_cast<const UlnaInstruction*>(call.parameters + 1);
    const auto* end = reinterpret_cast<const UlnaInstruction*>(call.parameters + call.step->parameters);
    const size_t channels = walk.channels, columns = walk.columns;
    Place place;
    place.along_columns = along_columns;
    const size_t columns_at_once = place.along_columns ? kBlock : 1;
    const size_t channels_at_once = place.along_columns ? kWidth : kBlock * kWidth;
    // A last block steps back to be whole, and repeats some work, unless that would read its own results.
    bool steps_back = channels > channels_at_once;
    for (int i = 1; i < call.step->operands; i++) steps_back &= walk.operands[i].data != walk.operands[0].data;
    for (place.y = 0; place.y < walk.rows; place.y++) {
      for (size_t x = 0; x < columns; x += columns_at_once) {
        for (size_t channel = 0; channel < channels; channel += channels_at_once) {
          place.x = x, place.channel = steps_back ? min(channel, channels - channels_at_once) : channel;
          const size_t count = min(channels_at_once, channels - place.channel);
          place.vectors = place.along_columns ? min(columns_at_once, columns - x) : (count + kWidth - 1) / kWidth;
          place.count = min<size_t>(count, kWidth), place.last_count = (count - 1) % kWidth + 1;
          place.is_whole = place.vectors == kBlock && place.last_count == kWidth;
          if (!run_block(walk, place, first, end)) return ULNA_DIVISION_BY_ZERO;
        }
      }
    }
    return ULNA_OK;
  }
};

// Long blocks spread the cost of dispatch, and short ones waste less at the edges.
template <class T, int kLong>
ULNA_INLINE UlnaStatus run_in_best_blocks(const Call& call) {
  constexpr size_t kShort = 4, kWidth = Blocks<T, kShort>::kWidth, kDispatch = 6, kEdge = 12;
  const Walk walk(call, static_cast<int>(call.step->operands));
  const size_t columns = walk.columns, channels = walk.channels, vectors = (channels + kWidth - 1) / kWidth;
  const auto cost = [&](size_t block, bool along_columns) ULNA_LAMBDA {
    const size_t length = along_columns ? columns : vectors, lines = along_columns ? vectors : columns;
    const bool has_edge = along_columns ? channels < kWidth || columns % block : channels < block * kWidth;
    return lines * ((length + block - 1) / block * (block + kDispatch) + has_edge * kEdge);
  };
  const bool short_way = cost(kShort, true) < cost(kShort, false), long_way = cost(kLong, true) < cost(kLong, false);
  return cost(kLong, long_way) < cost(kShort, short_way) ? Chain<T, kLong>::run(call, walk, long_way)
                                                         : Chain<T, kShort>::run(call, walk, short_way);
}

}  // namespace

UlnaStatus elementwise(const Call& call) {
  switch (call.parameters[0]) {
    case ULNA_TYPE_FLOAT32:
      return run_in_best_blocks<float, kShape.chain_vectors>(call);
    case ULNA_TYPE_INT32:
      return run_in_best_blocks<int32_t, kShape.chain_vectors>(call);
    case ULNA_TYPE_INT64:
      return run_in_best_blocks<int64_t, 4>(call);
    case ULNA_TYPE_INT8:
      return run_in_best_blocks<int8_t, 8>(call);
    default:
      return run_in_best_blocks<uint8_t, 8>(call);
  }
}

}  // namespace ulna::ULNA_TIER
