#include "cubemm/cpu/engine.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/careful.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm::cpu {

namespace {

/// The part of `whole` that the work on `window` should fetch.
Lookahead share_of(Lookahead whole, Window window, int64_t k) {
  const int64_t first = whole.bytes * window.first / k;
  return {whole.data + first, whole.bytes * (window.first + window.length) / k - first};
}

}  // namespace

/// Work happens in program order, so each ring needs only one buffer.
struct CpuEngine::State {
  const InstructionSet* isa = nullptr;
  std::optional<DType> activations;
  Route route{};
  int64_t a_block_stride = 0;
  Lookahead ahead;

  Buffer a;
  Buffer b;
  Buffer totals;
  std::vector<ExponentRange> row_ranges;
  ExponentRange a_range;
  ExponentRange b_range;
};

std::unique_ptr<CpuEngine::State>& CpuEngine::idle_state() {
  thread_local std::unique_ptr<State> state;
  return state;
}

CpuEngine::CpuEngine(std::optional<DType> activations) : state_(std::move(idle_state())) {
  if (!state_) state_ = std::make_unique<State>();
  state_->isa = &instruction_set();
  state_->activations = activations;
  state_->ahead = {};
}

CpuEngine::~CpuEngine() { idle_state() = std::move(state_); }

CpuEngine::Accumulator CpuEngine::open_accumulator(int /*slot*/, const Product& tile) {
  if (tile.n() > kPanelWidth) fail("baseN is ", tile.n(), "; expected at most ", kPanelWidth);
  State& state = *state_;
  state.route = choose_route(*state.isa, tile.a.type(), tile.b.type(), state.activations);
  state.a_block_stride = tile.m() * state.route.block_bytes();
  const int64_t rows = tile.m() * state.route.pairing.terms + kSpareRows;
  uint8_t* totals = state.totals.reserve(rows * kPanelWidth * int64_t{sizeof(float)});
  return {reinterpret_cast<float*>(totals), &tile};
}

CpuEngine::StagedA CpuEngine::stage_a(int /*slot*/, const Product& tile, Window window) {
  State& state = *state_;
  const auto& [kernels, family, pairing] = state.route;
  const int64_t stride = state.a_block_stride;
  uint8_t* staged = state.a.reserve(block_count(window.length) * stride +
                                    int64_t{kSpareRows} * family->block_bytes);
  if (window.first == 0) {
    state.row_ranges.assign(tile.m(), {});
    state.a_range = {};
  }
  RowChunk chunk;
  for (int64_t row = 0; row < tile.m(); ++row) {
    for (int64_t k = 0; k < window.length; k += RowChunk::kLength) {
      read_activations(*kernels, pairing, tile.a, row, window.first + k,
                       std::min<int64_t>(RowChunk::kLength, window.length - k), chunk);
      uint8_t* to = staged + k / kMxBlock * stride + row * state.route.block_bytes();
      state.row_ranges[row].include(family->lay_out(pairing, chunk, to, stride));
    }
    state.a_range.include(state.row_ranges[row]);
  }
  return {staged, window.first};
}

CpuEngine::StagedB CpuEngine::stage_b(int /*slot*/, const Product& tile, Window window) {
  State& state = *state_;
  if (window.first == 0) state.b_range = {};
  if (window.length == 0) return {};

  const Operand& weights = tile.b;
  const Window staged = weights.packed ? Window{0, tile.k()} : window;
  const int64_t blocks = block_count(staged.length);
  const StripLayout layout(weights.type(), blocks);
  const int64_t strips = ceil_div(tile.n(), kStripWidth);
  const uint8_t* panel = weights.elements.data;
  if (!weights.packed || strips < kPanelStrips) {
    uint8_t* scratch = state.b.reserve(kPanelStrips * layout.bytes);
    if (weights.packed) std::memcpy(scratch, panel, strips * layout.bytes);
    for (int64_t strip = 0; !weights.packed && strip < strips; ++strip) {
      const int64_t col = strip * kStripWidth;
      const int64_t cols = std::min<int64_t>(kStripWidth, tile.n() - col);
      state.route.rows->pack_strip(
          {weights.elements.slice(col, staged.first, cols, staged.length),
           weights.scales.slice(col, staged.first / kMxBlock, cols, blocks),
           scratch + strip * layout.bytes,
           {}});
    }
    // Kernels read whole panels.
    std::memset(scratch + strips * layout.bytes, 0, (kPanelStrips - strips) * layout.bytes);
    panel = scratch;
  }
  for (int64_t strip = 0; strip < strips; ++strip) {
    ExponentRange range;
    std::memcpy(&range, panel + strip * layout.bytes + layout.range, sizeof range);
    state.b_range.include(range);
  }
  return {{panel, panel + layout.scales, panel + layout.plain, layout.bytes}, staged.first};
}

CpuEngine::Fed CpuEngine::feed(int /*slot*/, const StagedA& a, const StagedB& b,
                               StagedScales /*scales*/, const StagedBias* /*bias*/,
                               Window window) const {
  const int64_t block = (window.first - b.first_k) / kMxBlock;
  const int64_t block_bytes = StripLayout(state_->route.pairing.weights, 0).block_bytes;
  return {a.data + (window.first - a.first_k) / kMxBlock * state_->a_block_stride,
          {b.panel.codes + block * block_bytes, b.panel.scales + block * kStripWidth,
           b.panel.plain + block, b.panel.stride},
          window};
}

void CpuEngine::multiply(const Accumulator& accumulator, const Fed& fed) {
  const auto& [kernels, family, pairing] = state_->route;
  const Product& tile = *accumulator.tile;
  const int64_t rows = tile.m() * pairing.terms;
  if (fed.window.length == 0) {
    std::fill_n(accumulator.totals, rows * kPanelWidth, 0.0F);
    return;
  }
  const bool is_last = fed.window.first + fed.window.length == tile.k();
  family->multiply[static_cast<size_t>(pairing.weights)](
      {pairing.weights, fed.a, fed.b, rows, block_count(fed.window.length),
       static_cast<int>(tile.n()), accumulator.totals, fed.window.first > 0,
       share_of(state_->ahead, fed.window, tile.k()), is_last ? tile.c : View{}});
}

void CpuEngine::drain(const Accumulator& accumulator, const Product& tile) {
  State& state = *state_;
  state.ahead = {};
  if (needs_care(state.a_range, state.b_range)) [[unlikely]] {
    redo_carefully(state.route, tile, state.row_ranges, state.b_range, accumulator.totals);
  }
  RowChunk bias;
  if (!tile.bias.empty()) {
    std::fill_n(bias.values, kPanelWidth, 0.0F);
    read_chunk(*state.route.rows, tile.bias, 0, 0, tile.n(), bias);
  }
  write_totals(*state.route.rows, accumulator.totals, state.route.pairing.terms,
               tile.bias.empty() ? nullptr : bias.values, tile.c);
}

void CpuEngine::look_ahead(const Product& tile) {
  const ConstView& weights = tile.b.elements;
  state_->ahead =
      tile.b.packed
          ? Lookahead{weights.data, round_up(weights.rows, kStripWidth) * weights.row_stride}
          : memory_of(weights);
}

}  // namespace cubemm::cpu
