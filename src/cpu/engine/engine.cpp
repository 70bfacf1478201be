#include "cpu/engine/engine.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

CpuEngine::Accumulator CpuEngine::open_accumulator(int /*slot*/, const Product& tile) {
  weights_ = {*plan_, tile};
  direct_columns_ = 0;
  if (plan_->stores_directly && weights_.first_of_b() == 0) {
    direct_columns_ = plan_->choice.is_by_block() ? tile.n() & -kPanelWidth : tile.n();
  }
  return {tile};
}

CpuEngine::StagedA CpuEngine::stage_a(int /*slot*/, const Product& tile, Window window) {
  flushing_.reset();
  a_window_ = window;
  return {a_.stage(tile.a, window), window};
}

CpuEngine::StagedB CpuEngine::stage_b(int /*slot*/, const Product& tile, Span columns,
                                      Window window) {
  using enum WeightSource;
  const WeightSource source = plan_->b_source;
  if (source == kPacked) {
    const DType type = tile.b.type();
    const TileWeights::Matrix& matrix = weights_.matrix_at(columns.first);
    const PackedPanel packed(*matrix.weights, columns.first - matrix.columns.first);
    // The header covers all of K.
    if (window.first == 0) note_column_scales(columns, window, packed.memory, packed.layout.bytes);
    Panel panel = packed.layout.at(packed.memory, type, window.first);
    panel.group_stride = tile.b.elements.group_stride;
    return {panel, columns};
  }
  if (source == kInPlace && columns.length % kLineColumns == 0) {
    const ConstView block = weights_.elements_of(columns, window);
    return {{.codes = block.data,
             .word_stride = block.col_stride,
             .panel_stride = kPanelWidth * sizeof(float),
             .group_stride = block.group_stride},
            columns};
  }
  const bool packs = source == kPackEachBlock || source == kInPlace;
  return {packs ? pack_block(tile, columns, window) : Panel{}, columns};
}

Panel CpuEngine::pack_block(const Product& tile, Span columns, Window window) {
  PackJob job{weights_.elements_of(columns, window), {}, part<uint8_t>(&WorkspaceLayout::b), {}};
  const DType type = job.elements.type;
  if (job.elements.group_stride == 0) job.elements.groups = 1;

  const PrefetchRange ahead = memory_during(tile, columns, window);
  left_by_packing_ = ahead;
  if (ahead.bytes() != 0) {
    job.ahead = ahead.part(0, plan_->packing_share);
    left_by_packing_ = ahead.part(plan_->packing_share, 1);
  }
  if (is_mx(type)) {
    const TileWeights::Matrix& matrix = weights_.matrix_at(columns.first);
    const auto scales_of = [&](int64_t first, Window along_k) {
      return matrix.weights->scales.slice(first - matrix.columns.first, along_k.first / kScaleBlock,
                                          columns.length, block_count(along_k.length));
    };
    job.scales = scales_of(columns.first, window);
    job.scales_ahead =
        plan_->prefetches_whole_rows
            ? prefetched_during(memory_of(scales_of(columns.end(), a_window_)), window, a_window_)
            : memory_of(scales_of(columns.end(), window));
  }
  plan_->choice.routines->pack(job);

  const PanelLayout layout(type, columns.length, window.length);
  note_column_scales(columns, window, job.panel, layout.bytes);
  Panel panel = layout.at(job.panel, type, 0);
  if (job.elements.groups > 1)
    panel.group_stride = ceil_div(columns.length, kPanelWidth) * layout.bytes;
  return panel;
}

/// Keeps each column's largest scale, from the headers of consecutive panels. See exponents.hpp.
void CpuEngine::note_column_scales(Span columns, Window window, const uint8_t* panel,
                                   int64_t panel_bytes) {
  if (!has_scales(plan_->choice.formats.weights)) return;
  for (int64_t col = columns.first; col < columns.end(); col += kPanelWidth, panel += panel_bytes) {
    uint8_t* scales = column_scales() + col;
    // Local arrays cannot alias, so the compiler vectorises the loop.
    std::array<uint8_t, kPanelWidth> header;
    std::array<uint8_t, kPanelWidth> largest{};
    std::memcpy(header.data(), panel, kPanelWidth);
    if (window.first > 0) std::memcpy(largest.data(), scales, kPanelWidth);
    for (int i = 0; i < kPanelWidth; ++i)
      largest[i] = header[i] > largest[i] ? header[i] : largest[i];
    std::memcpy(scales, largest.data(), kPanelWidth);
  }
}

void CpuEngine::multiply(const Accumulator& accumulator, const Fed& fed) {
  const Product& tile = accumulator.tile;
  const ProductPlan& plan = *plan_;
  const KernelChoice& choice = plan.choice;
  const Span columns = fed.b.columns;
  const Window step = fed.step;
  if (plan.b_source == WeightSource::kNone) {
    std::fill_n(sums(), tile.c.groups * tile.m() * plan.sums_stride, 0.0F);
    return;
  }
  const PrefetchRange ahead =
      left_by_packing_ ? *left_by_packing_ : memory_during(tile, columns, step);
  left_by_packing_.reset();
  if (!flushing_) flushing_.emplace(/*inputs_too=*/!choice.has_subnormal_operands());
  if (plan.b_source == WeightSource::kStreamed || plan.b_source == WeightSource::kInnerProducts) {
    return multiply_as_stored(tile, fed, ahead);
  }

  const TileWeights::Matrix& matrix = weights_.matrix_at(columns.first);
  MultiplyJob job{
      .a = fed.a.rows,
      .b = fed.b.panel,
      .rows = tile.m(),
      .k = step.length,
      .first_column = columns.first == matrix.columns.first ? matrix.skipped & -kLineColumns : 0,
      .columns = columns.length,
      .totals = {reinterpret_cast<uint8_t*>(sums() + columns.first),
                 plan.sums_stride * int64_t{sizeof(float)}},
      .accumulate = step.first > 0,
      .ahead = ahead,
      .output = {},
      .groups = tile.c.groups,
      .row_offsets = step.first == fed.a.window.first ? a_.row_offsets() : nullptr};
  job.a.data += choice.steps(step.first - fed.a.window.first) * job.a.step;
  if (step.end() == tile.k()) {
    job.factor = choice.unlifting_factor();
    job.output = output_under(tile, columns);
    if (columns.first < direct_columns_) {
      job.out = {tile.c.at(0, columns.first), tile.c.row_stride};
      job.out_unit = tile.c.col_stride;
      job.out_group_stride = tile.c.group_stride;
    }
  }
  const WeightRoutines& routines = choice.weights();
  (job.rows > plan.most_decoding_rows ? routines.multiply_expanded : routines.multiply)(job);
}

/// These kernels take all of A's window in one step.
void CpuEngine::multiply_as_stored(const Product& tile, const Fed& fed,
                                   const PrefetchRange& ahead) {
  const WeightRoutines& routines = plan_->choice.weights();
  AsStoredJob job{.a = fed.a.rows,
                  .b = weights_.elements_of(fed.b.columns, fed.step),
                  .rows = tile.m(),
                  .totals = sums() + fed.b.columns.first,
                  .totals_stride = plan_->sums_stride,
                  .accumulate = fed.step.first > 0,
                  .row_offsets = a_.row_offsets(),
                  .ahead = ahead,
                  .factor = fed.step.end() == tile.k() ? plan_->choice.unlifting_factor() : 1};
  for (int64_t group = 0; group < tile.c.groups; ++group) {
    (plan_->b_source == WeightSource::kStreamed ? routines.stream : routines.inner_products)(job);
    job.a.data += job.a.group_stride;
    job.b.data += job.b.group_stride;
    job.totals += job.rows * job.totals_stride;
    if (job.row_offsets != nullptr && job.a.group_stride != 0) job.row_offsets += job.rows;
  }
}

}  // namespace cubemm::cpu
