// Runs a stage: band after band, each through all of the stage's steps.
#include <string.h>

#include "native/runtime/float_mode.h"
#include "native/runtime/program.h"

namespace ulna {
namespace {

// One thread's way through a stage.
class Bands {
 public:
  Bands(const UlnaProgram& program, const Stage& stage, int thread)
      : program_(program),
        stage_(*stage.stage),
        steps_(stage.steps),
        scratch_(program.runtime->scratch.data() + thread * program.runtime->scratch_per_thread) {}

  UlnaStatus run(uint32_t item, int64_t band, int64_t count) {
    return each_call(item, band, count, [&](const Step& step, const Call& call) {
      const uint64_t start = program_.profile ? nanoseconds_now() : 0;
      const UlnaStatus status = program_.code.tier->kernels[step.step->kernel](call);
      if (program_.profile) program_.profile[&step - first_timed_step()] += nanoseconds_now() - start;
      return status;
    });
  }

  // Hands take(step, call) the calls that make some bands.
  template <class Take>
  UlnaStatus each_call(uint32_t item, int64_t band, int64_t count, Take&& take) {
    // A band that follows this thread's last finds the rows that they share in the windows. Another computes them anew.
    const bool follows = band != 0 && item == item_ && band == next_band_;
    if (follows && stage_.steps > 1) slide_windows();
    if (item != item_) {
      for (uint32_t axis = ULNA_OUTER_AXES, rest = item; axis-- > 0;
           rest /= static_cast<uint32_t>(stage_.outer[axis])) {
        index_[axis] = rest % static_cast<uint32_t>(stage_.outer[axis]);
      }
    }
    item_ = item, next_band_ = band + count, last_count_ = count;
    for (const Step* step = steps_; step != steps_ + stage_.steps; step++) {
      const UlnaStep& s = *step->step;
      const int64_t extent = stage_.axis == ULNA_BANDS_OF_ROWS ? s.rows : s.channels;
      int64_t begin = s.begin + band * s.advance, end = s.end + (band + count - 1) * s.advance;
      if (follows && begin < s.end + (band - 1) * s.advance) begin = s.end + (band - 1) * s.advance;
      if (begin < 0) begin = 0;
      if (end > extent) end = extent;
      if (begin >= end) continue;
      Operand operands[ULNA_MAX_OPERANDS];
      if (const UlnaStatus status = take(*step, call_for(*step, band, begin, end - begin, operands))) return status;
    }
    return ULNA_OK;
  }

 private:
  const Step* first_timed_step() const { return &program_.code.steps[program_.code.header.load_stages]; }

  __attribute__((always_inline)) Call call_for(const Step& step, int64_t band, ptrdiff_t first, ptrdiff_t count,
                                               Operand* operands) const {
    const UlnaStep& s = *step.step;
    const bool by_rows = stage_.axis == ULNA_BANDS_OF_ROWS;
    Call call;
    call.step = &s, call.parameters = step.parameters, call.chain = step.chain, call.operands = operands;
    call.columns = s.columns;
    call.first_row = by_rows ? first : 0, call.rows = by_rows ? count : s.rows;
    call.first_channel = by_rows ? 0 : first, call.channels = by_rows ? s.channels : count;
    for (int64_t i = 0; i < s.operands; i++) {
      const UlnaOperand& operand = step.operands[i];
      const UlnaBuffer& buffer = program_.code.buffers[operand.buffer];
      const int64_t* const strides = operand.strides;
      int64_t offset = operand.offset + call.first_row * strides[ULNA_ROW_AXIS];
      for (int axis = 0; item_ && axis < ULNA_OUTER_AXES; axis++) offset += index_[axis] * strides[axis];
      char* data = nullptr;
      if (buffer.kind == ULNA_BUFFER_ARENA) {
        data = program_.runtime->arena.data() + buffer.place + offset;
      } else if (buffer.kind == ULNA_BUFFER_WINDOW) {
        data = scratch_ + (buffer.place + offset - buffer.origin - band * buffer.advance);
      } else if (buffer.kind != ULNA_BUFFER_NONE) {
        data = program_.addresses[operand.buffer] + offset;
      }
      operands[i] = {data, static_cast<ptrdiff_t>(strides[ULNA_ROW_AXIS]),
                     static_cast<ptrdiff_t>(strides[ULNA_COLUMN_AXIS]),
                     static_cast<ptrdiff_t>(strides[ULNA_CHANNEL_AXIS]), static_cast<UlnaType>(operand.type)};
    }
    return call;
  }

  // Only a step's first operand can be a window that keeps rows. Several steps may write the same one.
  void slide_windows() const {
    for (const Step* step = steps_; step != steps_ + stage_.steps; step++) {
      const UlnaBuffer& window = program_.code.buffers[step->operands[0].buffer];
      bool moves = window.kind == ULNA_BUFFER_WINDOW && window.keep;
      for (const Step* other = steps_; moves && other != step; other++) {
        moves = other->operands[0].buffer != step->operands[0].buffer;
      }
      if (moves) memmove(scratch_ + window.place, scratch_ + window.place + last_count_ * window.advance, window.keep);
    }
  }

  const UlnaProgram& program_;
  const UlnaStage& stage_;
  const Step* const steps_;
  char* const scratch_;
  uint32_t item_ = 0;
  int64_t next_band_ = 0, last_count_ = 0, index_[ULNA_OUTER_AXES] = {};
};

struct SharedStage {
  UlnaProgram& program;
  const Stage& stage;
  int status;
};

void work_on(void* work, int thread) {
  SharedStage& shared = *static_cast<SharedStage*>(work);
  const FloatMode mode;
  Bands bands(shared.program, shared.stage, thread);
  const uint32_t grain = shared.stage.stage->grain, period = shared.stage.stage->bands;
  Tasks& tasks = shared.program.runtime->tasks;
  for (uint32_t first, count; tasks.take(thread, grain, period, &first, &count);) {
    const UlnaStatus status = bands.run(first / period, first % period, count);
    if (status) __atomic_store_n(&shared.status, status, __ATOMIC_RELAXED);
  }
}

// Such a stage is short, so working out its calls in every run would be much of its time.
bool has_few_calls(const Stage& stage) {
  constexpr int64_t kMostItems = 16;
  return stage.items <= kMostItems && stage.stage->merge == stage.stage->bands && !stage.stage->grain;
}

}  // namespace

bool allocate_entries(UlnaProgram& program) {
  const Code& code = program.code;
  size_t entries = 0, operands = 0;
  for (const Stage* stage = &code.stages[code.header.load_stages]; stage != &code.stages[code.header.stages]; stage++) {
    const int64_t steps = has_few_calls(*stage) ? stage->stage->steps : 0;
    entries += steps ? steps * stage->items : 1;
    for (int64_t i = 0; i < steps; i++) operands += stage->steps[i].step->operands * stage->items;
  }
  return program.entries.allocate(entries) && program.operands.allocate(operands);
}

void bind_entries(UlnaProgram& program) {
  const Code& code = program.code;
  Entry* entry = program.entries.data();
  Operand* operands = program.operands.data();
  const auto enter = [&](const Step& step, const Call& call) {
    *entry = {nullptr, code.tier->kernels[step.step->kernel], call};
    entry++->call.operands = operands;
    for (int64_t i = 0; i < step.step->operands; i++) *operands++ = call.operands[i];
    return ULNA_OK;
  };
  for (const Stage* stage = &code.stages[code.header.load_stages]; stage != &code.stages[code.header.stages]; stage++) {
    if (has_few_calls(*stage) && !program.profile) {
      Bands bands(program, *stage, 0);
      for (uint32_t item = 0; item < stage->items; item++) bands.each_call(item, 0, stage->stage->bands, enter);
    } else {
      *entry++ = {stage};
    }
  }
  program.end_of_entries = entry;
}

UlnaStatus run_stage(UlnaProgram& program, const Stage& stage, int threads) {
  const UlnaStage& s = *stage.stage;
  if (threads > 1 && s.grain) {
    SharedStage shared = {program, stage, ULNA_OK};
    program.runtime->tasks.reset(stage.items * s.bands, threads);
    program.runtime->workers.run(work_on, &shared);
    return static_cast<UlnaStatus>(shared.status);
  }
  Bands bands(program, stage, 0);
  for (uint32_t item = 0; item < stage.items; item++) {
    for (int64_t band = 0, count; band < s.bands; band += count) {
      count = even_share(s.bands - band, s.merge);
      if (const UlnaStatus status = bands.run(item, band, count)) return status;
    }
  }
  return ULNA_OK;
}

}  // namespace ulna
