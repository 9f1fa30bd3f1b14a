// Picks a link for each instruction of an elementwise chain, when a program is loaded.
#include "native/kernels/links.h"

namespace ulna::ULNA_TIER {
namespace {

template <class T>
struct Chain : Link<T> {
  using L = Link<T>;
  using V = L::V;
  using Run = L::Run;
  static constexpr bool kSingle = L::kSingle, kHalf = sizeof(T) == 2 && !kSame<T, int16_t>, kFloat = kSingle || kHalf;

  // Chains of narrow types have no inputs of other types.
  template <class Body>
  static ULNA_INLINE void with_stored_type(UlnaType type, Body&& body) {
    if constexpr (sizeof(T) < 4) {
      body(Tag<T>{});
    } else {
      with_type(type, body);
    }
  }

  template <auto kWork>
  static constexpr Run* kDoing = L::template doing<kWork>;

  template <auto kFunction>
  static constexpr Run* kUnary = kDoing<L::template unary<kFunction>>;

  template <auto kFunction>
  static constexpr Run* kLongUnary = kDoing<L::template long_unary<kFunction>>;

  template <auto kFunction>
  static constexpr Run* kWithNumbers = kDoing<L::template with_numbers<kFunction>>;

  template <auto kFunction>
  static ULNA_INLINE Run* binary(const L& link) {
    return link.first >= 0 ? kDoing<L::template with_block<kFunction>> : kDoing<L::template with_number<kFunction>>;
  }

  static ULNA_INLINE V affine(V x, V scale, V shift) { return multiply_add(x, scale, shift); }
  static ULNA_INLINE V moved(V, V other) { return other; }
  static ULNA_INLINE V difference(V x, V other) { return x - other; }
  static ULNA_INLINE V quotient(V x, V other) { return x / other; }
  static ULNA_INLINE V floor_quotient(V x, V other) { return round_down(x / other); }
  static ULNA_INLINE V least(V x, V other) { return min(other, x); }
  static ULNA_INLINE V greatest(V x, V other) { return max(other, x); }
  static ULNA_INLINE V sloped(V x, V slope) { return x < 0 ? x * slope : x; }
  static ULNA_INLINE V equal(V x, V other) { return x == other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V less(V x, V other) { return x < other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V less_or_equal(V x, V other) { return x <= other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V square(V x) { return x * x; }
  static ULNA_INLINE V rounded(V x) { return round_even(x); }
  static ULNA_INLINE V root(V x) { return square_root(x); }
  static ULNA_INLINE V one_over_root(V x) { return inverse_root(x); }
  static ULNA_INLINE V floored(V x) { return round_down(x); }
  static ULNA_INLINE V sign(V x) { return x < 0 ? V{} - splat<V>(1) : less(V{}, x); }
  template <class X>
  static ULNA_INLINE X sigmoid(X x) {
    return logistic<false>(x);
  }
  template <class X>
  static ULNA_INLINE X silu(X x) {
    return logistic<true>(x);
  }
  static ULNA_INLINE V hard_swish(V x) { return x * splat<V>(1.0f / 6) * clamp(x + splat<V>(3), V{}, splat<V>(6)); }
  static ULNA_INLINE V absolute(V x) {
    if constexpr (kSingle) return magnitude(x);
    return x <= 0 ? V{} - x : x;
  }
  static ULNA_INLINE V whole_between(V x, V low, V high) {
    return as<V>(as<Words>(clamp(x, low, high)) | 1u) + 0x1.8p23f - 0x1.8p23f;
  }

  static ULNA_INLINE Run* for_singles(int64_t operation, L& link) {
    switch (operation) {
      case ULNA_OP_POW:
        return binary<power>(link);
      case ULNA_OP_FLOOR_DIV:
        return binary<floor_quotient>(link);
      case ULNA_OP_FLOOR_MOD:
        return binary<floor_modulo>(link);
      case ULNA_OP_FLOOR:
        return kUnary<floored>;
      case ULNA_OP_CEIL:
        return kUnary<round_up>;
      case ULNA_OP_ROUND:
        return kUnary<rounded>;
      case ULNA_OP_ROUND_AWAY:
        return kUnary<round_away>;
      case ULNA_OP_ROUND_BETWEEN:
        return kWithNumbers<whole_between>;
      case ULNA_OP_SQRT:
        return kUnary<root>;
      case ULNA_OP_RSQRT:
        return kUnary<one_over_root>;
      case ULNA_OP_EXP:
        return kLongUnary<exp<Several>>;
      case ULNA_OP_LOG:
        return kUnary<log>;
      case ULNA_OP_SIN:
        return L::template sine<false>;
      case ULNA_OP_COS:
        return L::template sine<true>;
      case ULNA_OP_TANH:
        return kLongUnary<tanh<Several>>;
      case ULNA_OP_LOGISTIC:
        return kLongUnary<sigmoid<Several>>;
      case ULNA_OP_SILU:
        return kLongUnary<silu<Several>>;
      case ULNA_OP_ELU:
        return kLongUnary<elu<Several>>;
      default:
        return kLongUnary<gelu<Several>>;
    }
  }

  static ULNA_INLINE Run* for_floats(int64_t operation, L& link) {
    if (operation == ULNA_OP_HARD_SWISH) return kUnary<hard_swish>;
    if constexpr (kSingle) {
      if (operation != ULNA_OP_DIV) return for_singles(operation, link);
    } else {
      if (operation == ULNA_OP_SILU) return kUnary<silu<V>>;
      if (operation == ULNA_OP_LOGISTIC) return kUnary<sigmoid<V>>;
    }
    return binary<quotient>(link);
  }

  // `type` is that of the link's first strip.
  static ULNA_INLINE Run* function_for(int64_t operation, L& link, UlnaType type) {
    Run* run = nullptr;
    if constexpr (kSingle) {
      const auto with_bytes = [&]<class Byte>(Tag<Byte>) ULNA_LAMBDA {
        if (operation == ULNA_OP_MUL) run = kDoing<L::template with_block<kMultiply, Byte>>;
        if (operation == ULNA_OP_ADD_SCALED) run = kDoing<L::template add_scaled<Byte>>;
      };
      if (type == ULNA_TYPE_INT8) with_bytes(Tag<int8_t>{});
      if (type == ULNA_TYPE_UINT8) with_bytes(Tag<uint8_t>{});
      if (run) return run;
    }
    switch (operation) {
      case ULNA_OP_LOAD:
        with_stored_type(type, [&]<class Stored>(Tag<Stored>) { run = kDoing<L::template load_block<Stored>>; });
        return run;
      case ULNA_OP_SAVE:
        return kDoing<L::save>;
      case ULNA_OP_AFFINE:
        return kWithNumbers<affine>;
      case ULNA_OP_CLAMP:
        return kWithNumbers<clamp<V>>;
      case ULNA_OP_ADD_SCALED:
        return kDoing<L::template add_scaled<T>>;
      case ULNA_OP_SELECT:
        return kDoing<L::select>;
      case ULNA_OP_MOVE:
        return binary<moved>(link);
      case ULNA_OP_ADD:
        return binary<kAdd>(link);
      case ULNA_OP_SUB:
        return binary<difference>(link);
      case ULNA_OP_MUL:
        return binary<kMultiply>(link);
      case ULNA_OP_MIN:
        return binary<least>(link);
      case ULNA_OP_MAX:
        return binary<greatest>(link);
      case ULNA_OP_PRELU:
        return binary<sloped>(link);
      case ULNA_OP_EQUAL:
        return binary<equal>(link);
      case ULNA_OP_LESS:
        return binary<less>(link);
      case ULNA_OP_LESS_EQUAL:
        return binary<less_or_equal>(link);
      case ULNA_OP_ABS:
        return kUnary<absolute>;
      case ULNA_OP_SIGN:
        return kUnary<sign>;
      case ULNA_OP_SQUARE:
        return kUnary<square>;
      default:
        if constexpr (kFloat) {
          return for_floats(operation, link);
        } else {
          link.a = static_cast<T>(operation);
          return L::one_by_one;
        }
    }
  }

  static ULNA_INLINE T number(int64_t bits) {
    if constexpr (kFloat) return static_cast<T>(float_of(bits));
    return static_cast<T>(bits);
  }

  static void link_all(const UlnaStep& step, const UlnaOperand* operands, const int64_t* parameters, Heading& heading) {
    static_assert(sizeof(L) <= kLinkBytes);
    const auto* const instructions = reinterpret_cast<const UlnaInstruction*>(parameters + 1);
    const int64_t length = step.parameters / 3;
    const auto type_of = [&](int64_t place) {
      return place < ULNA_TEMPORARIES ? ULNA_TYPE_COUNT
                                      : static_cast<UlnaType>(operands[place - ULNA_TEMPORARIES].type);
    };
    const auto use = [&](int64_t place) {
      if (place < ULNA_TEMPORARIES) heading.temporaries = max<int64_t>(heading.temporaries, place + 1);
      return static_cast<int16_t>(place);
    };
    L* const links = reinterpret_cast<L*>(reinterpret_cast<char*>(&heading) + kLinkBytes);
    L* link = links;
    heading.start = L::template start<T>, heading.block = L::kBlock;
    // The chain starts with a load. One that has none starts with whatever a temporary holds.
    if (instructions[0].operation != ULNA_OP_LOAD) *link++ = {nullptr, use(0)};
    for (const UlnaInstruction* next = instructions; next != instructions + length; next++, link++) {
      const auto [operation, a, b] = *next;
      const bool has_place =
          operation < ULNA_OP_ABS && operation != ULNA_OP_AFFINE && operation != ULNA_OP_CLAMP && a >= 0;
      *link = {nullptr, has_place ? use(a) : int16_t{-1}, operation == ULNA_OP_SELECT ? use(b) : int16_t{-1}, number(a),
               number(b)};
      heading.needs_zeros |= operation == ULNA_OP_SIN || operation == ULNA_OP_COS;
      if (link == links) {
        with_stored_type(type_of(a), [&]<class Stored>(Tag<Stored>) {
          heading.start = L::template start<Stored>;
          if constexpr (kSingle && sizeof(Stored) == 1) {
            if (length > 1 && next[1].operation == ULNA_OP_MUL && next[1].a < 0) {
              heading.start = L::template start<Stored, true>, link->a = number((++next)->b);
            }
          }
        });
      } else {
        link->run = function_for(operation, *link, type_of(link->first));
      }
    }
    with_stored_type(type_of(ULNA_TEMPORARIES), [&]<class Stored>(Tag<Stored>) {
      if constexpr (kSingle || !kSame<Stored, Half>) link->run = L::template end<Stored>;
      if constexpr (kSingle && sizeof(Stored) == 1) {
        if (instructions[length - 1].operation == ULNA_OP_AFFINE) (--link)->run = L::template scaled_end<Stored>;
      }
    });
    if constexpr (kSingle) {
      const auto join = [&]<class Byte>(Tag<Byte>) {
        if (heading.start == L::template start<Byte, true> && links[1].run == L::template end<float>)
          heading.start = L::template start<Byte, true, L::template end<float>>;
        if (heading.start == L::template start<float> && links[1].run == L::template scaled_end<Byte>)
          heading.start = L::template start<float, false, L::template scaled_end<Byte>>;
      };
      join(Tag<int8_t>{}), join(Tag<uint8_t>{});
    }
    if constexpr (kSame<T, int16_t>) {
      if (kTypeBytes[operands[0].type] == 1) link->run = L::template end<uint8_t>;
    }
  }
};

bool is_dense(const UlnaStep& step, const UlnaOperand& operand) {
  const int64_t extents[] = {step.rows, step.columns, step.channels};
  for (int64_t axis = ULNA_AXES, size = kTypeBytes[operand.type]; axis-- > ULNA_ROW_AXIS;) {
    const int64_t extent = extents[axis - ULNA_ROW_AXIS];
    if (extent > 1 && operand.strides[axis] != size) return false;
    size *= extent;
  }
  return true;
}

}  // namespace

bool link_chain(const UlnaStep& step, const UlnaOperand* operands, const int64_t* parameters, void* chain) {
  Heading& heading = *static_cast<Heading*>(chain) = {.operands = static_cast<uint8_t>(step.operands), .dense = true};
  heading.may_repeat = true;
  for (int i = 0; i < heading.operands; i++) {
    heading.may_repeat &= i == 0 || operands[i].buffer != operands[0].buffer;
    heading.dense &= is_dense(step, operands[i]), heading.element_bytes[i] = kTypeBytes[operands[i].type];
  }
  const auto link_in = [&]<class T>(UlnaType domain, Tag<T>) {
    if (parameters[0] == domain) Chain<T>::link_all(step, operands, parameters, heading);
  };
  link_in(ULNA_TYPE_FLOAT32, Tag<float>{});
  link_in(ULNA_TYPE_INT32, Tag<int32_t>{});
  link_in(ULNA_TYPE_INT64, Tag<int64_t>{});
  link_in(ULNA_TYPE_INT16, Tag<int16_t>{});
  link_in(ULNA_TYPE_INT8, Tag<int8_t>{});
  link_in(ULNA_TYPE_UINT8, Tag<uint8_t>{});
#if ULNA_HAS_HALF_ARITHMETIC
  link_in(ULNA_TYPE_FLOAT16, Tag<_Float16>{});
#endif
  return heading.start;
}

}  // namespace ulna::ULNA_TIER
