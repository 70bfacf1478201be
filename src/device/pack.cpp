#include "cubemm/device/pack.hpp"

#include "cpu/dispatch.hpp"
#include "cpu/rows.hpp"
#include "device/checks.hpp"
#include "device/parallel_rows.hpp"

namespace cubemm {

PackedWeights::PackedWeights(const Operand& weights) {
  using cpu::kStripWidth;
  check_mx("w", weights.type());
  check_unpacked("w", weights);
  const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
  const int64_t strips = ceil_div(weights.rows(), kStripWidth);
  const int64_t strip_bytes = cpu::StripLayout(weights.type(), block_count(weights.k())).bytes;
  memory_ = Buffer(weights.groups() * strips * strip_bytes);

  // With these strides, slicing at a multiple of kStripWidth rows finds the right strip.
  operand_ = {{memory_.data(), weights.type(), weights.groups(), weights.rows(), weights.k(),
               strips * strip_bytes, strip_bytes / kStripWidth, 0},
              {},
              /*is_packed=*/true};
  for_each_row(
      weights.groups(), strips, kStripWidth * weights.k(), [&](int64_t group, int64_t strip) {
        const int64_t first = strip * kStripWidth;
        const Operand rows = weights.group(group).slice_rows(
            first, std::min<int64_t>(kStripWidth, weights.rows() - first));
        kernels.pack_strip({rows.elements, rows.scales,
                            memory_.data() + (group * strips + strip) * strip_bytes,
                            cpu::memory_of(rows.elements.slice_rows(rows.rows(), kStripWidth))});
      });
}

}  // namespace cubemm
