#include "cpu/engine/tile_weights.hpp"

#include <algorithm>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

TileWeights::TileWeights(const ProductPlan& plan, const Product& tile)
    : nc_(plan.nc),
      // A partial last panel is then a block of its own. Packed, its layout differs. And kernels
      // that take K in blocks write whole panels, so it cannot be stored directly.
      splits_last_panel_(tile.b.packed || plan.choice.is_by_block()) {
  const auto matrix = [](const Operand& weights, int64_t first, int64_t rows) {
    return Matrix{&weights, panel_offset(weights), {first, panel_offset(weights) + rows}};
  };
  const int64_t rows = tile.b.rows();
  gate_ = up_ = matrix(tile.b, 0, plan.merges_up ? 2 * rows : rows);
  if (tile.up && !plan.merges_up) up_ = matrix(tile.up->weights, plan.sums_per_matrix, rows);
  first_of_up_ = end() - rows;
}

Span TileWeights::block_from(int64_t first) const {
  if (first == end()) return {first, 0};
  if (first == gate_.columns.end()) first = up_.columns.first;
  const int64_t count = std::min(nc_, matrix_at(first).columns.end() - first);
  return {first, count > kPanelWidth && splits_last_panel_ ? count & -kPanelWidth : count};
}

PrefetchRange TileWeights::memory_of(Span columns, Window window) const {
  const Matrix& matrix = matrix_at(columns.first);
  const Operand& weights = *matrix.weights;
  window.length = std::min(window.length, weights.k() - window.first);
  if (window.length <= 0) return {};
  if (!weights.packed) return cpu::memory_of(elements_of(columns, window));

  const PackedPanel panel(weights, columns.first - matrix.columns.first);
  const PanelLayout& layout = panel.layout;
  // Several panels are one block only with all of their K.
  if (columns.length > kPanelWidth)
    return {panel.memory, columns.length / kPanelWidth * layout.bytes};
  const auto offset_of = [&](int64_t k) {
    return k == 0 ? 0 : std::min(layout.codes + block_count(k) * layout.block_stride, layout.bytes);
  };
  return {panel.memory + offset_of(window.first),
          offset_of(window.end()) - offset_of(window.first)};
}

}  // namespace cubemm::cpu
