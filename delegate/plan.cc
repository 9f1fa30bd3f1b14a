#include "delegate/plan.h"

const char* ulna_plan_status_text(UlnaPlanStatus status) {
  switch (status) {
    case ULNA_PLAN_CURRENT:
      return "the stored programs are current";
    case ULNA_PLAN_ABSENT:
      return "the model holds no stored programs";
    case ULNA_PLAN_DAMAGED:
      return "the stored programs are damaged";
    case ULNA_PLAN_OTHER_VERSION:
      return "the stored programs are of another format version";
    case ULNA_PLAN_STALE:
      return "the model has changed since its programs were stored";
    case ULNA_PLAN_OTHER_PARTITIONS:
      return "the interpreter's options give other partitions than the stored programs have";
    case ULNA_PLAN_OUT_OF_MEMORY:
      break;
  }
  return "there is not enough memory for the programs";
}

namespace ulna::delegate {
namespace {

bool HoldsShapes(Ints shapes, size_t count) {
  WordReader reader(shapes);
  for (size_t i = 0; i < count; ++i) {
    int64_t elements = 1;
    for (int32_t size : reader.List()) {
      if (size < 0 || (elements *= size) > INT32_MAX) return false;
    }
  }
  return !reader.failed() && reader.rest().size == 0;
}

// Every item takes at least a word, which bounds what a wrong count can allocate.
template <typename T>
UlnaPlanStatus AllocateItems(WordReader& reader, Buffer<T>& items) {
  const size_t count = reader.Word();
  if (count > reader.rest().size) return ULNA_PLAN_DAMAGED;
  return items.Allocate(count) ? ULNA_PLAN_CURRENT : ULNA_PLAN_OUT_OF_MEMORY;
}

UlnaPlanStatus ReadPartition(WordReader& reader, Ints programs, PartitionPlan& partition) {
  partition.subgraph = reader.Word();
  partition.nodes = reader.List();
  partition.borrowed = reader.List();
  partition.host_outputs = reader.List();
  partition.inputs = reader.List();
  partition.outputs = reader.List();
  if (UlnaPlanStatus status = AllocateItems(reader, partition.variants)) return status;
  for (Variant& variant : partition.variants) {
    variant.targets = reader.Word();
    variant.input_shapes = reader.List();
    variant.output_shapes = reader.List();
    const uint64_t offset = reader.Word();
    variant.code_size = reader.Word();
    if (offset % 8 || offset + variant.code_size > programs.size * sizeof(int32_t)) return ULNA_PLAN_DAMAGED;
    variant.code = reinterpret_cast<const char*>(programs.data) + offset;
    if (!HoldsShapes(variant.input_shapes, partition.inputs.size)) return ULNA_PLAN_DAMAGED;
    if (!HoldsShapes(variant.output_shapes, partition.outputs.size)) return ULNA_PLAN_DAMAGED;
  }
  return partition.nodes.size ? ULNA_PLAN_CURRENT : ULNA_PLAN_DAMAGED;
}

}  // namespace

Ints WordReader::Take(size_t count) {
  failed_ |= count > rest_.size;
  if (failed_) return rest_ = {};
  const Ints taken{rest_.data, count};
  rest_ = {rest_.data + count, rest_.size - count};
  return taken;
}

uint32_t WordReader::Word() {
  const Ints word = Take(1);
  return word.size ? word[0] : 0;
}

uint64_t WordReader::Wide() {
  const uint64_t low = Word();
  return low | uint64_t{Word()} << 32;
}

UlnaPlanStatus Plan::Read(const char* data, size_t size) {
  if (reinterpret_cast<uintptr_t>(data) % sizeof(int32_t) || size % sizeof(int32_t)) return ULNA_PLAN_DAMAGED;
  WordReader reader({reinterpret_cast<const int32_t*>(data), size / sizeof(int32_t)});
  const uint32_t magic = reader.Word(), plan_version = reader.Word(), program_version = reader.Word();
  const uint64_t checksum = reader.Wide();
  if (reader.failed() || magic != ULNA_PLAN_MAGIC) return ULNA_PLAN_DAMAGED;
  if (plan_version != ULNA_PLAN_VERSION || program_version != ulna_format_version()) return ULNA_PLAN_OTHER_VERSION;
  if (checksum != ulna_hash(reader.rest().data, reader.rest().size * sizeof(int32_t), 0)) return ULNA_PLAN_DAMAGED;

  const Ints programs = reader.List();
  option_masks = reader.List();
  if (UlnaPlanStatus status = AllocateItems(reader, subgraphs)) return status;
  for (SubgraphGuards& guards : subgraphs) guards = {reader.Wide(), reader.List()};
  if (UlnaPlanStatus status = AllocateItems(reader, partitions)) return status;
  for (PartitionPlan& partition : partitions) {
    if (UlnaPlanStatus status = ReadPartition(reader, programs, partition)) return status;
    if (partition.subgraph >= subgraphs.size()) return ULNA_PLAN_DAMAGED;
  }
  return reader.failed() || reader.rest().size ? ULNA_PLAN_DAMAGED : ULNA_PLAN_CURRENT;
}

}  // namespace ulna::delegate
