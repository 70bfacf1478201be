#include "cubemm/cpu/engine.hpp"

#include <algorithm>
#include <array>

#include "cpu/careful.hpp"
#include "cpu/rows.hpp"
#include "cpu/staged_rows.hpp"
#include "cpu/weight_walk.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm::cpu {

namespace {

/// A tile multiplies by one matrix of weights for each of its groups, or by a gate and an up one.
int64_t matrices_of(const Product& tile) {
  return tile.gate.gating == Gating::kSwiGlu ? 2 : tile.c.groups;
}

Operand matrix_of(const Product& tile, int64_t index) {
  if (tile.gate.gating != Gating::kSwiGlu) return tile.b.group(index);
  return tile.b.slice_rows(index * tile.gate.up_offset, tile.b.rows());
}

ConstView bias_of(const Product& tile, int64_t index) {
  return tile.bias.slice(0, index * tile.gate.up_offset, 1, tile.bias.cols);
}

}  // namespace

/// Work happens in program order, so each ring needs only one buffer.
struct CpuEngine::State {
  const InstructionSet* isa = nullptr;
  std::optional<DType> activations;
  SumOrder order = SumOrder::kSequential;
  Route route{};

  StagedRows a;
  Buffer b;
  ExponentRange b_range;
  std::array<Buffer, 2> biases;
  Buffer totals;
  int64_t totals_stride = 0;
  int64_t matrix_totals = 0;

  bool has_next = false;
  Operand next_a;
  Operand next_b;

  float* totals_of(int64_t matrix) const {
    return reinterpret_cast<float*>(totals.data()) + matrix * matrix_totals;
  }

  /// What to fetch at the end of a window: whichever operand will need more of memory.
  Lookahead after(const WeightWalk& walk, const Product& tile, Window window) const {
    const int64_t end = window.first + window.length;
    const bool is_last = end == tile.k();
    if (is_last && !has_next) return {};
    const int64_t k = is_last ? 0 : end;
    const Operand& rows = is_last ? next_a : tile.a;
    const Operand& weights = is_last ? next_b : tile.b;
    const bool has_same_weights = is_last && weights == tile.b && weights.rows() <= kPanelWidth;
    const Lookahead b_memory = has_same_weights ? Lookahead{} : walk.stretch_at(weights, 0, k);
    if (rows.row_index != nullptr || (is_last && rows == tile.a)) return b_memory;
    const Lookahead a_memory =
        memory_of(rows.elements.slice(0, k, rows.rows(), std::min(window.length, rows.k() - k)));
    constexpr int64_t kMostBytes = 256 << 10;
    return a_memory.bytes() > b_memory.bytes() && a_memory.bytes() <= kMostBytes ? a_memory
                                                                                 : b_memory;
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
  state_->has_next = false;
}

CpuEngine::~CpuEngine() { idle_state() = std::move(state_); }

CpuEngine::Accumulator CpuEngine::open_accumulator(int /*slot*/, const Product& tile) {
  State& state = *state_;
  state.route = choose_route(*state.isa, tile.a.type(), tile.b.type(), state.activations);
  const bool is_dense = state.route.is_dense();
  if (tile.c.groups > 1 && !is_dense) fail("a tile with scales is a stack; expected one product");
  if (state.order == SumOrder::kInLanes && !(is_dense && has_contiguous_rows(tile.b))) {
    fail("the sums are in lanes; expected dense operands, and weights with contiguous rows");
  }
  state.b_range = is_mx(tile.b.type()) ? ExponentRange{} : kDenseWeights;

  // A gate reads two vectors at a time, and a lead leaves them unaligned.
  const int64_t spare = (tile.b.packed ? kPanelWidth : 0) + kStripWidth;
  const int64_t whole = is_mx(tile.b.type()) ? round_up(tile.b.rows(), kPanelWidth)
                                             : round_up(tile.b.rows(), kStripWidth);
  const bool has_lead = lead_of(tile.b) != 0 || tile.gate.up_offset % kPanelWidth != 0;
  // Strides of a large power of two would put a tile's rows in one cache set.
  state.totals_stride = whole + (has_lead ? kPanelWidth : 0) + (whole > 128 ? kStripWidth : 0);
  state.matrix_totals = tile.m() * state.totals_stride;
  state.totals.reserve((matrices_of(tile) * state.matrix_totals + spare) * int64_t{sizeof(float)});
  return {&tile};
}

CpuEngine::StagedA CpuEngine::stage_a(int /*slot*/, const Product& tile, Window window) {
  state_->a.stage(state_->route, state_->order, tile.a, window);
  return {window};
}

void CpuEngine::multiply_window(const Product& tile, Window window) {
  State& state = *state_;
  const int64_t matrices = matrices_of(tile);
  if (window.length == 0) {
    std::fill_n(state.totals_of(0), matrices * state.matrix_totals, 0.0F);
    return;
  }
  const WeightWalk walk(state.route, state.order, tile.b, tile.m(), window);
  // The hardware fetches long rows by itself.
  const bool fetches_output =
      window.first + window.length == tile.k() && tile.c.groups == 1 && tile.n() <= 2 * kPanelWidth;
  const Lookahead output = fetches_output ? rows_of(tile.c) : Lookahead{};
  for (int64_t index = 0; index < matrices; ++index) {
    const bool is_last = index + 1 == matrices;
    const Lookahead after = is_last ? state.after(walk, tile, window)
                                    : walk.stretch_at(matrix_of(tile, index + 1), 0, window.first);
    state.b_range.include(
        walk.multiply({matrix_of(tile, index), state.a.item(index), state.totals_of(index),
                       state.totals_stride, after, is_last ? output : Lookahead{}},
                      state.b));
  }
}

void CpuEngine::drain(const Accumulator& /*accumulator*/, const Product& tile) {
  State& state = *state_;
  state.has_next = false;
  const Route& route = state.route;
  const auto finish_totals = [&](int64_t index) {
    const Operand weights = matrix_of(tile, index);
    Totals totals{state.totals_of(index) + lead_of(weights), state.totals_stride};
    if (!route.is_dense() && needs_care(state.a.range(), state.b_range)) [[unlikely]] {
      redo_carefully(route, tile.a, weights, state.a.row_ranges(), state.b_range, totals);
    }
    if (!tile.bias.empty()) {
      totals.bias = read_bias(*route.rows, bias_of(tile, index), state.biases.at(index));
    }
    return totals;
  };

  StoreJob job{tile.c, finish_totals(0), 1, nullptr, tile.epilogue, tile.gate};
  if (tile.gate.gating == Gating::kSwiGlu) job.up = finish_totals(1);
  for (int64_t item = 0; item < tile.c.groups; ++item) {
    if (route.has_integer_totals()) job.row_offsets = state.a.row_offsets(item);
    write_totals(*route.rows, job);
    job.out.data += tile.c.group_stride;
    job.totals.data += state.matrix_totals;
  }
}

void CpuEngine::look_ahead(const Product& tile) {
  state_->has_next = true;
  state_->next_a = tile.a;
  state_->next_b = tile.b;
}

}  // namespace cubemm::cpu
