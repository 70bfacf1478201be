#include "cubemm/ops/pack.hpp"

#include "cpu/machine.hpp"
#include "cpu/pack/unpack.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/overlap.hpp"
#include "ops/share_work.hpp"

namespace cubemm {

namespace {

using cpu::kPanelWidth;

/// Calls `body(group, first, rows)` with each panel's rows of `weights`.
template <class Body>
void share_panels(const Threads& threads, const Operand& weights, const Body& body) {
  for_each_row(threads, weights.groups(), ceil_div(weights.rows(), kPanelWidth),
               kPanelWidth * weights.k(), [&](int64_t group, int64_t panel) {
                 const int64_t first = panel * kPanelWidth;
                 const int64_t count = std::min<int64_t>(kPanelWidth, weights.rows() - first);
                 body(group, first, weights.group(group).slice_rows(first, count));
               });
}

}  // namespace

int64_t packed_bytes(DType type, int64_t groups, int64_t rows, int64_t k) {
  check_size("w", groups, rows, k);
  check_row_type("w", type, k);
  return groups * cpu::PackedLayout(type, rows, k).bytes + cpu::kPanelSlack;
}

Operand packed_view(std::span<const uint8_t> memory, DType type, int64_t groups, int64_t rows,
                    int64_t k) {
  check_packed_memory(memory, packed_bytes(type, groups, rows, k));
  const int64_t matrix_bytes = cpu::PackedLayout(type, rows, k).bytes;
  Operand packed(ConstView{memory.data(), type, groups, rows, k, matrix_bytes});
  packed.packed = {0, rows, matrix_bytes};
  return packed;
}

Operand pack(const Operand& weights, std::span<uint8_t> memory, const Context& context) {
  check_unpacked("w", weights);
  Operand packed =
      packed_view(memory, weights.type(), weights.groups(), weights.rows(), weights.k());
  check_apart("memory", packed_extent(packed), weights);
  const cpu::Machine machine(context);
  const cpu::PackedLayout layout(weights.type(), weights.rows(), weights.k());
  share_panels(machine.threads, weights, [&](int64_t group, int64_t first, const Operand& rows) {
    uint8_t* panel =
        memory.data() + group * layout.bytes + first / kPanelWidth * layout.panel_bytes;
    const cpu::PrefetchRange next =
        cpu::memory_of(rows.elements.slice_rows(rows.rows(), rows.rows()));
    machine.routines().pack(
        {rows.elements, rows.scales, panel,
         next.bytes() <= cpu::blocking::kPackPrefetchBytes ? next : cpu::PrefetchRange{}});
  });
  return packed;
}

PackedWeights::PackedWeights(const Operand& weights, const Context& context) {
  check_unpacked("w", weights);
  memory_ = std::make_shared<Buffer>(
      packed_bytes(weights.type(), weights.groups(), weights.rows(), weights.k()));
  operand_ = pack(weights, {memory_->data(), static_cast<size_t>(memory_->size())}, context);
}

void unpack(const Operand& packed, const View& elements, const View& scales,
            const Context& context) {
  check_unpack(packed, elements, scales);
  const cpu::Machine machine(context);
  share_panels(machine.threads, packed, [&](int64_t group, int64_t first, const Operand& rows) {
    cpu::unpack_rows(machine.routines(), rows, 0,
                     elements.group(group).slice_rows(first, rows.rows()),
                     scales.group(group).slice_rows(first, rows.rows()));
  });
}

}  // namespace cubemm
