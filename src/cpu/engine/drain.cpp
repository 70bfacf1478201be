// From a finished pass's sums to the output.
#include "cpu/engine/engine.hpp"
#include "cpu/engine/recompute.hpp"
#include "cpu/rows.hpp"

namespace cubemm::cpu {

/// `sums` are those of `weights`, whose first column is `first`.
void CpuEngine::repair_sums(const Product& tile, const Operand& weights, int64_t first,
                            const View& sums) {
  if (plan_->choice.is_dense() || tile.k() == 0) return;
  repair(plan_->choice, {tile.a, weights, a_.bounds(tile.m()), column_scales() + first, sums});
}

/// The same for sums in the workspace.
Totals CpuEngine::finish_sums(const Product& tile, const Operand& weights, int64_t first) {
  const Totals totals{sums() + first, plan_->sums_stride};
  repair_sums(tile, weights, first,
              view(totals.data, tile.m(), totals.stride).slice(0, 0, tile.m(), weights.rows()));
  return totals;
}

void CpuEngine::drain(const Accumulator& /*accumulator*/, const Product& tile) {
  flushing_.reset();
  if (needs_pass_again()) return;
  next_tile_ = nullptr;
  const RowRoutines& routines = *plan_->choice.routines;
  if (const int64_t done = direct_columns_; done != 0) {
    repair_sums(tile, tile.b, 0, tile.c.slice(0, 0, tile.m(), done));
    const int64_t left = tile.n() - done;
    if (left == 0) return;
    return write_totals(routines, {tile.c.slice(0, done, tile.m(), left),
                                   finish_sums(tile, tile.b.slice_rows(done, left), done)});
  }

  const auto bias_in = [&](int64_t WorkspaceLayout::* offset, const ConstView& bias) {
    if (!bias.empty()) read_floats(routines, bias, part<float>(offset));
    return bias.empty() ? nullptr : part<const float>(offset);
  };
  Totals totals = finish_sums(tile, tile.b, weights_.first_of_b());
  totals.bias = bias_in(&WorkspaceLayout::bias, tile.bias);
  if (tile.scatter.weights != nullptr) return routines.add_rows(totals, tile.scatter, tile.c);

  StoreJob job{tile.c, totals, 1, plan_->choice.has_integer_totals(), tile.epilogue, tile.gate};
  job.out_rows = tile.scatter.rows;
  if (tile.up) {
    job.up = finish_sums(tile, tile.up->weights, weights_.first_of_up());
    job.up.bias = bias_in(&WorkspaceLayout::up_bias, tile.up->bias);
  }
  write_totals(routines, job);
}

}  // namespace cubemm::cpu
