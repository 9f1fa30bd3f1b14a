// The C interface of schemas/runtime.h.
#include "native/runtime/cores.h"
#include "native/runtime/run.h"

using namespace ulna;

namespace {

char* find_variable(UlnaRuntime& runtime, const UlnaBuffer& buffer) {
  for (Variable* variable = runtime.variables; variable; variable = variable->next) {
    if (variable->name == buffer.place && variable->size == buffer.size) return variable->bytes.data();
  }
  Variable* const variable = create<Variable>();
  if (!variable || !variable->bytes.allocate(buffer.size)) return destroy(variable), nullptr;
  variable->name = buffer.place, variable->size = buffer.size;
  variable->next = runtime.variables, runtime.variables = variable;
  return variable->bytes.data();
}

UlnaStatus bind_buffers(UlnaProgram& program, UlnaConstantSource source, void* model) {
  const Code& code = program.code;
  for (int64_t i = 0; i < code.header.buffers; i++) {
    const UlnaBuffer& buffer = code.buffers[i];
    char*& address = program.addresses[i];
    if (buffer.kind == ULNA_BUFFER_EMBEDDED) address = code.embedded + buffer.place;
    if (buffer.kind == ULNA_BUFFER_VARIABLE && !(address = find_variable(*program.runtime, buffer)))
      return ULNA_OUT_OF_MEMORY;
    if (buffer.kind == ULNA_BUFFER_MODEL) {
      const UlnaBytes bytes = source(model, static_cast<int32_t>(buffer.place), static_cast<int32_t>(buffer.part));
      if (bytes.size < static_cast<size_t>(buffer.size) || (!bytes.data && buffer.size)) return ULNA_BAD_BUFFER;
      address = static_cast<char*>(bytes.data);
    }
  }
  return ULNA_OK;
}

bool reserve_scratch(UlnaRuntime& runtime, size_t per_thread, int threads) {
  size_t total;
  runtime.epoch++;
  if (per_thread < runtime.scratch_per_thread) per_thread = runtime.scratch_per_thread;
  if (__builtin_mul_overflow(per_thread, threads, &total) || !runtime.scratch.reserve(total)) return false;
  runtime.scratch_per_thread = per_thread;
  return true;
}

bool computes(const Step& step) {
  const int64_t kernel = step.step->kernel;
  if (kernel == ULNA_KERNEL_SCATTER) return reinterpret_cast<const UlnaIndexing*>(step.parameters)->adds;
  return kernel != ULNA_KERNEL_COPY && kernel != ULNA_KERNEL_GATHER && kernel != ULNA_KERNEL_LOOKUP;
}

UlnaStatus load(UlnaProgram& program, const void* bytes, size_t size, UlnaConstantSource source, void* model) {
  UlnaRuntime& runtime = *program.runtime;
  const UlnaHeader& header = program.code.header;
  if (const UlnaStatus status = decode(bytes, size, &program.code)) return status;
  if (!program.addresses.allocate(header.buffers) || !program.blocks.allocate(header.buffers) ||
      !program.bound_tensors.allocate(header.tensors) || !allocate_entries(program)) {
    return ULNA_OUT_OF_MEMORY;
  }
  if (const UlnaStatus status = bind_buffers(program, source, model)) return status;
  for (int64_t i = header.load_stages; i < header.stages; i++)
    program.uses_threads |= program.code.stages[i].stage->grain > 0;
  for (int64_t i = header.load_stages; i < header.steps; i++) program.computes |= computes(program.code.steps[i]);
  if (program.uses_threads) runtime.workers.resize(runtime.threads - 1, runtime.cores);
  runtime.epoch++;
  if (!runtime.arena.reserve(header.arena_bytes) ||
      !reserve_scratch(runtime, round_up(header.scratch_bytes, ULNA_ALIGNMENT), runtime.threads)) {
    return ULNA_OUT_OF_MEMORY;
  }
  return make_constants(program);
}

UlnaStatus bind_tensors(UlnaProgram& program, const UlnaBytes* tensors, size_t count) {
  const Code& code = program.code;
  program.bound_epoch = 0;
  for (int64_t i = 0; i < code.header.buffers; i++) {
    const UlnaBuffer& buffer = code.buffers[i];
    if (buffer.kind != ULNA_BUFFER_INPUT && buffer.kind != ULNA_BUFFER_OUTPUT) continue;
    const UlnaBytes& tensor = tensors[buffer.place];
    if (tensor.size < static_cast<size_t>(buffer.size) || (!tensor.data && buffer.size)) return ULNA_BAD_BUFFER;
    program.addresses[i] = static_cast<char*>(tensor.data);
  }
  for (size_t i = 0; i < count; i++) program.bound_tensors[i] = tensors[i];
  bind_entries(program);
  program.bound_epoch = program.runtime->epoch;
  return ULNA_OK;
}

}  // namespace

const char* ulna_status_text(UlnaStatus status) {
  static const char* const kTexts[] = {"no error",
                                       "the program is damaged",
                                       "the program has another format version",
                                       "this CPU cannot run the program's tier",
                                       "a tensor is missing or smaller than the program expects",
                                       "out of memory",
                                       "an index is out of range",
                                       "an integer is divided by zero"};
  return kTexts[status];
}

uint32_t ulna_format_version(void) { return ULNA_FORMAT_VERSION; }

UlnaRuntime* ulna_runtime_create(void) {
  UlnaRuntime* const runtime = create<UlnaRuntime>();
  if (runtime) runtime->threads = 1;
  return runtime;
}

void ulna_runtime_set_threads(UlnaRuntime* runtime, int threads) {
  threads = threads < 1 ? 1 : threads > kMaxThreads ? kMaxThreads : threads;
  // Threads that took turns on one core would only wait for each other.
  const cpu_set_t allowed = allowed_cores();
  if (const int count = CPU_COUNT(&allowed); count && count < threads) threads = count;
  if (threads == runtime->threads || !reserve_scratch(*runtime, 0, threads)) return;
  runtime->threads = threads;
  runtime->cores = fast_cores(allowed, threads, "/sys/devices/system/cpu");
  if (CPU_EQUAL(&runtime->cores, &allowed)) CPU_ZERO(&runtime->cores);
}

void ulna_runtime_destroy(UlnaRuntime* runtime) {
  while (runtime && runtime->variables) {
    Variable* const variable = runtime->variables;
    runtime->variables = variable->next;
    destroy(variable);
  }
  destroy(runtime);
}

UlnaStatus ulna_program_load(UlnaRuntime* runtime, const void* code, size_t size, UlnaConstantSource source,
                             void* model, UlnaProgram** program) {
  *program = create<UlnaProgram>();
  if (!*program) return ULNA_OUT_OF_MEMORY;
  (*program)->runtime = runtime;
  const UlnaStatus status = load(**program, code, size, source, model);
  if (status) ulna_program_destroy(*program), *program = nullptr;
  return status;
}

UlnaStatus ulna_program_run(UlnaProgram* program, const UlnaBytes* tensors, size_t count) {
  if (static_cast<int64_t>(count) != program->code.header.tensors) return ULNA_BAD_BUFFER;
  if (!is_bound(*program, [&](int64_t i) { return tensors[i]; })) {
    if (const UlnaStatus status = bind_tensors(*program, tensors, count)) return status;
  }
  Workers& workers = program->runtime->workers;
  const bool shared = program->uses_threads && !program->profile;
  if (shared) {
    workers.resize(program->runtime->threads - 1, program->runtime->cores);
    workers.rouse();
  }
  return run_entries(*program, shared ? 1 + workers.count() : 1);
}

void ulna_program_profile(UlnaProgram* program, uint64_t* nanoseconds) {
  program->profile = nanoseconds, program->bound_epoch = 0;
}

void ulna_program_destroy(UlnaProgram* program) {
  if (program) release_constants(*program);
  destroy(program);
}
