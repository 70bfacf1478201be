#include "cubemm/ops/pack.hpp"

#include "cpu/instruction_sets.hpp"
#include "cpu/pack/unpack.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/overlap.hpp"
#include "ops/parallel_rows.hpp"

namespace cubemm {

namespace {

using cpu::kPanelWidth;

/// Calls `body(group, first, rows)` with each panel's rows of `weights`.
template <class Body>
void for_each_panel(const Operand& weights, const Body& body) {
  for_each_row(weights.groups(), ceil_div(weights.rows(), kPanelWidth), kPanelWidth * weights.k(),
               [&](int64_t group, int64_t panel) {
                 const int64_t first = panel * kPanelWidth;
                 const int64_t count = std::min<int64_t>(kPanelWidth, weights.rows() - first);
                 body(group, first, weights.group(group).slice_rows(first, count));
               });
}

}  // namespace

PackedWeights::PackedWeights(const Operand& weights) {
  check_unpacked("w", weights);
  const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
  const cpu::PackedLayout layout(weights.type(), weights.rows(), weights.k());
  memory_ = std::make_shared<Buffer>(weights.groups() * layout.bytes + cpu::kPanelSlack);
  operand_.elements = {memory_->data(), weights.type(), weights.groups(),
                       weights.rows(),  weights.k(),    layout.bytes};
  operand_.packed = {0, weights.rows()};

  for_each_panel(weights, [&](int64_t group, int64_t first, const Operand& rows) {
    uint8_t* matrix = memory_->data() + group * layout.bytes;
    const int64_t panel = first / kPanelWidth;
    const cpu::PrefetchRange next =
        cpu::memory_of(rows.elements.slice_rows(rows.rows(), rows.rows()));
    constexpr int64_t kMostAhead = 512 << 10;
    kernels.pack({rows.elements, rows.scales, matrix + panel * layout.panel_bytes,
                  next.bytes() <= kMostAhead ? next : cpu::PrefetchRange{}});
  });
}

void unpack(const Operand& packed, const View& elements, const View& scales) {
  if (!packed.packed) fail<TypeError>("w is not packed; expected what pack returns");
  check_operand("w", packed);
  if (elements.type != packed.type()) {
    fail<TypeError>("elements is ", name_of(elements.type), "; expected ", name_of(packed.type()));
  }
  check_shape("elements", elements, packed.groups(), packed.rows(), packed.k());
  check_operand("elements", {elements, scales});
  check_contiguous_rows("elements", elements);
  if (is_mx(packed.type())) {
    check_contiguous_rows("scales", scales);
    check_apart("scales", scales, elements);
  }
  const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
  for_each_panel(packed, [&](int64_t group, int64_t first, const Operand& rows) {
    cpu::unpack_rows(kernels, rows, 0, elements.group(group).slice_rows(first, rows.rows()),
                     scales.group(group).slice_rows(first, rows.rows()));
  });
}

}  // namespace cubemm
