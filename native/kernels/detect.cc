// Turns a detector's box encodings and class scores into detections, by greedy non-maximum suppression.
// Candidates come off a heap, so only the few boxes that are looked at are ever sorted or decoded.
#include "native/isa/math.h"
#include "native/kernels/ranking.h"

namespace ulna::ULNA_TIER {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

struct Centred {
  float y, x, height, width;
};

struct Candidate {
  float score;
  uint32_t box;
};

float overlap(const Box& a, const Box& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  const float shared =
      max(min(a.bottom, b.bottom) - max(a.top, b.top), 0.0f) * max(min(a.right, b.right) - max(a.left, b.left), 0.0f);
  return shared / (a.area() + b.area() - shared);
}

template <class Score>
class Detector {
 public:
  explicit Detector(const Call& call)
      : p_(call.as<UlnaDetect>()),
        box_count_(call.channels),
        found_boxes_(call.operands[0].data),
        found_classes_(call.operands[1].data),
        found_scores_(call.operands[2].data),
        workspace_(call.operands[4].data),
        encodings_(call.operands[5].data),
        anchors_(call.operands[6].data),
        scores_(call.operands[7].data) {}

  ptrdiff_t run() const {
    const ptrdiff_t slots = p_.detections * p_.classes_per_detection;
    __builtin_memset(found_boxes_, 0, slots * sizeof(Box));
    __builtin_memset(found_classes_, 0, slots * sizeof(float));
    __builtin_memset(found_scores_, 0, slots * sizeof(float));
    return p_.per_class ? class_by_class() : by_best_class();
  }

 private:
  ptrdiff_t by_best_class() const {
    ptrdiff_t count = 0;
    const auto best_score = [&](ptrdiff_t box) ULNA_LAMBDA {
      return real(extreme_of<Score>(scores_ + box * p_.score_stride, p_.classes));
    };
    suppress(p_.detections, best_score, [&](Candidate candidate, const Box& box) {
      const ptrdiff_t first = count++ * p_.classes_per_detection;
      for (ptrdiff_t label = 0, kept = 0; label < p_.classes; label++) {
        kept = insert(first, kept, p_.classes_per_detection, box, label, score(candidate.box, label));
      }
    });
    return count;
  }

  ptrdiff_t class_by_class() const {
    ptrdiff_t count = 0;
    for (ptrdiff_t label = 0; label < p_.classes; label++) {
      suppress(
          p_.per_class, [&](ptrdiff_t box) ULNA_LAMBDA { return score(box, label); },
          [&](Candidate candidate, const Box& box) {
            count = insert(0, count, p_.detections, box, label, candidate.score);
          });
    }
    return count;
  }

  // Calls accept(candidate, its box) for up to `most` boxes, best first, passing over those that overlap a better one.
  template <class ScoreOf, class Accept>
  void suppress(ptrdiff_t most, ScoreOf score_of, Accept accept) const {
    const auto better = [](Candidate a, Candidate b)
                            ULNA_LAMBDA { return (a.score > b.score) | ((a.score == b.score) & (a.box < b.box)); };
    Heap<Candidate, decltype(better)> candidates = {workspace_, 0, better};
    for (ptrdiff_t box = 0; box < box_count_; box++) {
      const Candidate candidate = {score_of(box), static_cast<uint32_t>(box)};
      candidates.set(candidates.size, candidate);
      candidates.size += candidate.score >= float_of(p_.least_score);
    }
    candidates.arrange();
    char* const accepted = workspace_ + box_count_ * sizeof(Candidate);
    for (ptrdiff_t count = 0; count < most && candidates.size;) {
      Candidate candidate = candidates.pop();
      // Only a damaged program lets the workspace change under us.
      candidate.box = min<size_t>(candidate.box, box_count_ - 1);
      const Box box = decode(candidate.box);
      bool hidden = false;
      for (ptrdiff_t i = 0; i < count && !hidden; i++) {
        hidden = overlap(load<Box>(accepted + i * sizeof(Box)), box) > float_of(p_.most_overlap);
      }
      if (hidden) continue;
      store(accepted + count++ * sizeof(Box), box);
      accept(candidate, box);
    }
  }

  // Adds a detection to the `count` that start at `first` in order of score, keeping at most `most`. Returns their
  // number.
  ptrdiff_t insert(ptrdiff_t first, ptrdiff_t count, ptrdiff_t most, const Box& box, float label, float score) const {
    ptrdiff_t slot = first + count;
    const auto put = [&](const Box& its_box, float its_label, float its_score) ULNA_LAMBDA {
      if (slot == first + most) return;
      store(found_boxes_ + slot * sizeof(Box), its_box);
      store(found_classes_ + 4 * slot, its_label), store(found_scores_ + 4 * slot, its_score);
    };
    for (; slot > first && load<float>(found_scores_ + 4 * (slot - 1)) < score; slot--) {
      put(load<Box>(found_boxes_ + (slot - 1) * sizeof(Box)), load<float>(found_classes_ + 4 * (slot - 1)),
          load<float>(found_scores_ + 4 * (slot - 1)));
    }
    put(box, label, score);
    return min(count + 1, most);
  }

  Box decode(ptrdiff_t box) const {
    const auto code = load<Centred>(encodings_ + box * p_.encoding_stride);
    const auto anchor = load<Centred>(anchors_ + box * sizeof(Centred));
    const float y = code.y / float_of(p_.y_scale) * anchor.height + anchor.y;
    const float x = code.x / float_of(p_.x_scale) * anchor.width + anchor.x;
    const Floats growth = exp(Floats{code.height / float_of(p_.height_scale), code.width / float_of(p_.width_scale)});
    const float half_height = 0.5f * growth[0] * anchor.height, half_width = 0.5f * growth[1] * anchor.width;
    return {y - half_height, x - half_width, y + half_height, x + half_width};
  }

  ULNA_INLINE float real(Score stored) const { return (stored - float_of(p_.score_zero)) * float_of(p_.score_scale); }
  ULNA_INLINE float score(ptrdiff_t box, ptrdiff_t label) const {
    return real(load<Score>(scores_ + box * p_.score_stride + label * sizeof(Score)));
  }

  const UlnaDetect p_;
  const ptrdiff_t box_count_;
  char *const found_boxes_, *const found_classes_, *const found_scores_, *const workspace_;
  const char *const encodings_, *const anchors_, *const scores_;
};

}  // namespace

UlnaStatus detect(const Call& call) {
  const bool floating = call.operands[7].type == ULNA_TYPE_FLOAT32;
  store<float>(call.operands[3].data, floating ? Detector<float>(call).run() : Detector<uint8_t>(call).run());
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
