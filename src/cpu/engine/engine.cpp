#include "cubemm/cpu/engine.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "cpu/dense_walk.hpp"
#include "cpu/engine/activations.hpp"
#include "cpu/engine/flush_subnormals.hpp"
#include "cpu/engine/recompute.hpp"
#include "cpu/mx_walk.hpp"
#include "cpu/upcoming.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm::cpu {

namespace {

/// A tile multiplies by one matrix of weights, or by a gate and an up one.
int matrices_of(const Product& tile) { return tile.gate.gating == Gating::kSwiGlu ? 2 : 1; }

Operand matrix_of(const Product& tile, int index) {
  return tile.b.slice_rows(index * tile.gate.up_offset, tile.b.rows());
}

/// A tile with all of the gate rows takes the up rows, which follow them, in the same walk.
int walks_of(const Product& tile) {
  return matrices_of(tile) == 2 && tile.gate.up_offset != tile.b.rows() ? 2 : 1;
}

Operand first_walk_of(const Product& tile) {
  return tile.b.slice_rows(0, matrices_of(tile) / walks_of(tile) * tile.b.rows());
}

ConstView bias_of(const Product& tile, int index) {
  return tile.bias.slice(0, index * tile.gate.up_offset, 1, tile.bias.cols);
}

/// Whether the kernels' sums are the output already.
bool needs_no_epilogue(const KernelChoice& choice, const Product& tile) {
  return tile.k() > 0 && lead_of(tile.b) == 0 && tile.bias.empty() && tile.epilogue == Epilogue{} &&
         tile.gate.gating == Gating::kNone && !tile.scatter &&
         tile.c.col_stride == tile.c.unit_bytes() &&
         (tile.c.type == (choice.has_integer_totals() ? DType::kInt32 : DType::kFloat32) ||
          (choice.kernel->stores_bf16 && tile.c.type == DType::kBFloat16));
}

}  // namespace

/// Work happens in program order, so each ring needs only one buffer.
struct CpuEngine::State {
  const InstructionSet* isa = nullptr;
  std::optional<DType> activations;
  SumOrder order = SumOrder::kSequential;
  KernelChoice choice{};
  RowAccess access = RowAccess::kStrided;

  ActivationStager a;
  int64_t window_length = 0;  // of the first window of `a`
  Operand weights;            // of the first walk
  PackedScratch b;
  std::vector<uint8_t> column_scales;  // laid out like one row of each walk's totals
  std::array<Buffer, 2> biases;
  Buffer totals;
  int64_t totals_stride = 0;
  int64_t matrix_totals = 0;
  int64_t direct_columns = 0;  // the first ones, which the kernels write to the output

  Upcoming upcoming;

  float* totals_of(int matrix) const {
    return reinterpret_cast<float*>(totals.data()) + matrix * matrix_totals;
  }

  template <class Walk>
  void multiply(const Walk& walk, const Product& tile, Window window) {
    WalkJob job{&weights, a.activations(), totals_of(0), totals_stride};
    job.factor = 1 / static_cast<float>(uint64_t{1} << choice.lift());
    job.column_scales = column_scales.data();
    job.groups = tile.c.groups;
    if (choice.has_integer_totals()) job.row_offsets = a.row_offsets();
    job.out = tile.c.slice(0, 0, tile.m(), direct_columns);
    Operand up;
    if (walks_of(tile) == 2) {
      up = matrix_of(tile, 1);
      job.after = walk.stretch_at(up, 0, window.first);
      b.holds_the_weights = false;
      walk.multiply(job, b);
      b.holds_the_weights = false;
      job.weights = &up;
      job.totals = totals_of(1);
      job.column_scales += totals_stride;
    }
    job.after = upcoming.after(walk, choice, access, tile.a, weights, window);
    // The hardware keeps up with rows that the kernels write one after the other.
    const bool is_one_run =
        choice.is_dense() && tile.c.row_stride == direct_columns * tile.c.col_stride;
    if (window.first + window.length == tile.k() && tile.c.groups == 1 && !is_one_run &&
        !tile.scatter) {
      job.output = rows_of(tile.c);
    }
    walk.multiply(job, b);
  }

  /// `sums` are those of some weights, whose scales start at `first_scale`.
  void repair_sums(const Product& tile, const Operand& rows, int64_t first_scale,
                   const View& sums) const {
    if (choice.is_dense() || tile.k() == 0) return;
    repair(choice, {tile.a, rows, a.bounds(), std::span(column_scales).subspan(first_scale), sums});
  }
};

std::unique_ptr<CpuEngine::State>& CpuEngine::idle_state() {
  thread_local std::unique_ptr<State> state;
  return state;
}

CpuEngine::CpuEngine(std::optional<DType> activations, SumOrder order)
    : state_(std::move(idle_state())) {
  if (!state_) state_ = std::make_unique<State>();
  state_->isa = &instruction_set();
  state_->activations = activations;
  state_->order = order;
}

CpuEngine::~CpuEngine() {
  // Idle state must not keep an operand's owner alive.
  state_->weights = {};
  state_->upcoming = {};
  idle_state() = std::move(state_);
}

CpuEngine::Accumulator CpuEngine::open_accumulator(int /*slot*/, const Product& tile) {
  State& state = *state_;
  state.choice = choose_kernel(*state.isa, tile.a.type(), tile.b.type(), state.activations);
  state.weights = first_walk_of(tile);
  const bool is_dense = state.choice.is_dense();
  const bool is_in_lanes = state.order == SumOrder::kInLanes;
  if (tile.c.groups > 1 && !is_dense) fail("a tile with scales is a stack; expected one product");
  if (is_in_lanes && !(is_dense && has_contiguous_rows(tile.b))) {
    fail("the sums are in lanes; expected dense operands, and weights with contiguous rows");
  }
  state.access = is_in_lanes                                      ? RowAccess::kPadded
                 : streams(state.choice, state.weights, tile.m()) ? RowAccess::kContiguous
                                                                  : RowAccess::kStrided;
  const bool writes_directly =
      state.access == RowAccess::kStrided && needs_no_epilogue(state.choice, tile);
  // Register tiles that take K in blocks may reach to the end of their panel.
  const bool is_by_block = state.choice.is_by_block();
  state.direct_columns = !writes_directly ? 0 : is_by_block ? tile.n() & -kPanelWidth : tile.n();

  // The gated epilogue loads two vectors at once, and a slice that starts inside a panel shifts
  // them, so pad the row.
  const int64_t spare = (tile.b.packed ? kPanelWidth : 0) + kLineColumns;
  const int64_t whole = round_up(state.weights.rows(), is_by_block ? kPanelWidth : kLineColumns);
  const bool has_lead =
      lead_of(tile.b) != 0 || (walks_of(tile) == 2 && tile.gate.up_offset % kPanelWidth != 0);
  // Strides of a large power of two would put a tile's rows in one cache set.
  state.totals_stride = whole + (has_lead ? kPanelWidth : 0) + (whole > 128 ? kLineColumns : 0);
  state.matrix_totals = tile.c.groups * tile.m() * state.totals_stride;
  state.totals.reserve((walks_of(tile) * state.matrix_totals + spare) * int64_t{sizeof(float)});
  if (!is_dense) state.column_scales.assign(walks_of(tile) * state.totals_stride, 0);
  return {&tile};
}

CpuEngine::StagedA CpuEngine::stage_a(int /*slot*/, const Product& tile, Window window) {
  State& state = *state_;
  const auto stage = [&](Window part) {
    return state.a.stage(state.choice, state.access, tile.a, part);
  };
  if (window.first == 0) {
    state.a.reset(state.choice, tile.a.rows());
    state.window_length = window.length;
  }
  if (stage(window)) [[likely]]
    return {window};
  // A row is huge, and all of it must be lowered alike. Its bound is now known, so these succeed.
  for (int64_t k = 0; k < window.first; k += state.window_length) {
    const Window earlier{k, std::min(state.window_length, window.first - k)};
    std::ignore = stage(earlier);
    multiply_window(tile, earlier);
  }
  std::ignore = stage(window);
  return {window};
}

CpuEngine::StagedB CpuEngine::stage_b(int /*slot*/, const Product& /*tile*/, Window /*window*/) {
  state_->b.holds_the_weights = false;
  return {};
}

void CpuEngine::multiply_window(const Product& tile, Window window) {
  State& state = *state_;
  const FlushSubnormals flush(/*inputs_too=*/!state.choice.has_subnormal_operands());
  if (window.length == 0) {
    std::fill_n(state.totals_of(0), walks_of(tile) * state.matrix_totals, 0.0F);
  } else if (state.choice.is_by_block()) {
    state.multiply(MxWalk(state.choice, state.weights, tile.m(), window), tile, window);
  } else {
    state.multiply(DenseWalk(state.choice, state.order, state.weights, tile.m(), window,
                             state.a.activations(), state.b),
                   tile, window);
  }
}

void CpuEngine::drain(const Accumulator& /*accumulator*/, const Product& tile) {
  State& state = *state_;
  state.upcoming.forget();
  const KernelChoice& choice = state.choice;
  const auto sums_in = [&](const Totals& totals, int64_t columns) {
    return view(totals.data, tile.m(), totals.stride).slice(0, 0, tile.m(), columns);
  };
  if (const int64_t done = state.direct_columns; done != 0) {
    state.repair_sums(tile, tile.b, 0, tile.c.slice(0, 0, tile.m(), done));
    const int64_t left = tile.n() - done;
    if (left == 0) return;
    const Totals rest{state.totals_of(0) + done, state.totals_stride};
    state.repair_sums(tile, tile.b.slice_rows(done, left), done, sums_in(rest, left));
    return write_totals(*choice.rows, {tile.c.slice(0, done, tile.m(), left), rest});
  }
  const auto finish_totals = [&](int index) {
    const Operand weights = matrix_of(tile, index);
    const bool has_own_walk = index < walks_of(tile);
    const int walk = has_own_walk ? index : 0;
    const int64_t first = has_own_walk ? lead_of(weights) : lead_of(tile.b) + tile.b.rows();
    Totals totals{state.totals_of(walk) + first, state.totals_stride};
    state.repair_sums(tile, weights, walk * totals.stride + first, sums_in(totals, weights.rows()));
    if (!tile.bias.empty()) {
      totals.bias = read_bias(*choice.rows, bias_of(tile, index), state.biases.at(index));
    }
    return totals;
  };
  if (tile.scatter) return choice.rows->add_rows(finish_totals(0), tile.scatter, tile.c);
  StoreJob job{tile.c, finish_totals(0), 1, choice.has_integer_totals(), tile.epilogue, tile.gate};
  if (matrices_of(tile) == 2) job.up = finish_totals(1);
  write_totals(*choice.rows, job);
}

void CpuEngine::look_ahead(const Product& tile) {
  state_->upcoming.expect(tile.a, first_walk_of(tile));
}

}  // namespace cubemm::cpu
