#include "cubemm/device/moe.hpp"

#include <algorithm>

#include "cpu/instruction_sets.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/core/limits.hpp"
#include "device/checks.hpp"
#include "device/overlap.hpp"
#include "device/parallel_rows.hpp"
#include "device/routing.hpp"
#include "device/run.hpp"

namespace cubemm {

namespace {

// Tokens go through in chunks, and a chunk's slots in passes of a few experts each. Every expert
// thus meets all of a chunk's tokens at once, in bounded memory.
constexpr int64_t kChunkBytes = int64_t{64} << 20;
constexpr int64_t kPassBytes = int64_t{16} << 20;
constexpr float kGptOssLimit = 7;

/// Scratch memory outlives a call: mapping it afresh can cost more than the weighted sum.
thread_local Buffer idle_memory;

void check_experts(const char* name, const ExpertWeights& weights, int64_t experts, int64_t n,
                   int64_t k) {
  if (weights.size() != experts)
    fail(name, " has ", weights.size(), " experts; expected ", experts);
  for (const Operand& part : weights.parts()) {
    check_operand(name, part);
    check_shape(name, part.elements, weights.parts().size() == 1 ? experts : 1, n, k);
    if (!is_mx(part.type())) check_float(name, part.elements);
  }
}

void check_bias(const char* name, const std::optional<ConstView>& bias, int64_t experts,
                int64_t n) {
  if (!bias) return;
  check_float(name, *bias);
  check_shape(name, *bias, 1, experts, n);
}

/// Contiguous rows, each padded to whole cache lines.
View padded_rows(uint8_t* memory, DType type, int64_t rows, int64_t cols) {
  return view(memory, type, 1, rows, round_up(cols, kMxBlock)).slice(0, 0, rows, cols);
}

int64_t padded_bytes(DType type, int64_t cols) {
  return storage_bytes(type, round_up(cols, kMxBlock));
}

}  // namespace

class MoE::Chunk {
 public:
  Chunk(const MoE& layer, const Operand& x, std::span<const int64_t> ids, const ConstView& weights)
      : layer_(layer),
        x_(x),
        top_k_(weights.cols),
        routing_(ids, top_k_, layer.gate_up_.size()),
        weights_(ids.size()) {
    cpu::read_floats(kernels_, weights, weights_.data());
    allocate();
  }
  ~Chunk() { idle_memory = std::move(memory_); }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  void run(const View& out) {
    const std::vector<int32_t>& starts = routing_.starts;
    int64_t first = 0;
    do {
      int64_t end = std::min<int64_t>(first + inner_.rows, starts.back());
      // Ending with an expert saves reading its weights twice.
      const int64_t boundary = *(std::ranges::upper_bound(starts, end) - 1);
      if (boundary > first) end = boundary;
      multiply(first, end);
      for_each_row(1, x_.rows(), ceil_div(end - first + 1, x_.rows()) * x_.k(),
                   [&](int64_t /*group*/, int64_t token) { add_up(token, first, end, out); });
      first = end;
    } while (first < starts.back());
  }

 private:
  void allocate() {
    // A bfloat16 model's activations stay bfloat16 between the products, which doubles the speed.
    const bool stays = x_.type() == DType::kBFloat16 && !layer_.options_.activations;
    const DType inner_type = stays ? DType::kBFloat16 : DType::kFloat32;
    const int64_t intermediate = layer_.down_.parts().front().k();
    const int64_t inner_bytes = padded_bytes(inner_type, intermediate);
    const int64_t hidden_bytes = padded_bytes(DType::kFloat32, x_.k());
    const int64_t places =
        std::min<int64_t>(routing_.starts.back(), 1 + kPassBytes / (inner_bytes + hidden_bytes));
    uint8_t* memory = memory_.reserve(places * inner_bytes + (places + x_.rows()) * hidden_bytes);
    inner_ = padded_rows(memory, inner_type, places, intermediate);
    outputs_ = padded_rows(memory + places * inner_bytes, DType::kFloat32, places, x_.k());
    sums_ = padded_rows(outputs_.at(places, 0), DType::kFloat32, x_.rows(), x_.k());
  }

  /// Fills `outputs_` for these places.
  void multiply(int64_t first, int64_t end) const {
    const MoeOptions& options = layer_.options_;
    const int64_t gate_rows = inner_.cols * layer_.gate_.rows_per_output();
    std::vector<Product> gate_up;
    std::vector<Product> down;
    for (int64_t place = first, rows = 0; place < end; place += rows) {
      const auto next = std::ranges::upper_bound(routing_.starts, place);
      const int64_t expert = next - routing_.starts.begin() - 1;
      rows = std::min<int64_t>(*next, end) - place;
      const auto bias = [&](const std::optional<ConstView>& all, int64_t cols) {
        return all ? all->slice(expert, 0, 1, cols) : ConstView{};
      };
      const View inner = inner_.slice_rows(place - first, rows);
      gate_up.push_back({x_.gather(std::span(routing_.tokens).subspan(place, rows)),
                         layer_.gate_up_[expert].slice_rows(0, gate_rows),
                         bias(options.gate_up_bias, gate_rows),
                         inner,
                         {},
                         layer_.gate_});
      down.push_back({inner, layer_.down_[expert], bias(options.down_bias, x_.k()),
                      outputs_.slice_rows(place - first, rows)});
    }
    launch_groups(gate_up, options.activations);
    launch_groups(down, options.activations);
  }

  /// Adds the token's outputs at these places to its sum, and after the last pass stores that.
  void add_up(int64_t token, int64_t first, int64_t end, const View& out) const {
    const auto row_of = [](const View& rows, int64_t row) {
      return reinterpret_cast<float*>(rows.at(row, 0));
    };
    const bool is_last = end == routing_.starts.back();
    float* sum = row_of(sums_, token);
    if (first == 0) std::fill_n(sum, sums_.row_stride / sizeof(float), 0.0F);
    for (const auto [place, slot] : std::span(routing_.choices).subspan(token * top_k_, top_k_)) {
      if (place < first || place >= end) continue;
      kernels_.add_multiple(row_of(outputs_, place - first), weights_[slot], sums_.cols, sum);
    }
    if (is_last) cpu::write_totals(kernels_, {out.slice_rows(token, 1), {sum}});
  }

  const cpu::RowKernels& kernels_ = *cpu::instruction_set().rows;
  const MoE& layer_;
  Operand x_;
  int64_t top_k_;
  Routing routing_;
  std::vector<float> weights_;  // by slot
  Buffer memory_ = std::move(idle_memory);
  View inner_;    // [places of a pass, I]
  View outputs_;  // [places of a pass, H]
  View sums_;     // [tokens, H]
};

MoE::MoE(ExpertWeights gate_up, ExpertWeights down, const MoeOptions& options)
    : gate_up_(std::move(gate_up)), down_(std::move(down)), options_(options) {
  if (gate_up_.parts().empty()) fail("gate_up is an empty list; expected a weight that gives H");
  const int64_t experts = gate_up_.size();
  const int64_t rows = gate_up_.parts().front().rows();
  if (rows % 2 != 0) fail("gate_up has ", rows, " rows; expected an even number, 2I");
  check_experts("gate_up", gate_up_, experts, rows, hidden_size());
  if (down_.parts().empty()) fail("down is an empty list; expected ", experts, " experts");
  check_experts("down", down_, experts, hidden_size(), rows / 2);
  check_bias("gate_up_bias", options.gate_up_bias, experts, rows);
  check_bias("down_bias", options.down_bias, experts, hidden_size());
  check_activations(options.activations);
  if (options.gating == Gating::kNone) fail("gating is kNone; expected kSwiGlu or kGptOss");

  const bool is_gpt_oss = options.gating == Gating::kGptOss;
  gate_ = {options.gating, options.limit.value_or(is_gpt_oss ? kGptOssLimit : Gate{}.limit),
           is_gpt_oss ? 0 : rows / 2};
  if (!(gate_.limit > 0)) fail("limit is ", gate_.limit, "; expected a positive number");
}

void MoE::operator()(const Operand& x, std::span<const int64_t> expert_ids,
                     const ConstView& expert_weights, const View& out) const {
  const int64_t tokens = x.rows();
  const int64_t top_k = expert_weights.cols;
  check_unpacked("x", x);
  if (!is_mx(x.type())) check_float("x", x.elements);
  check_shape("x", x.elements, 1, tokens, hidden_size());
  check_float("expert_weights", expert_weights);
  check_shape("expert_weights", expert_weights, 1, tokens, top_k);
  if (top_k > kMaxK) fail("each token has ", top_k, " experts; expected at most ", kMaxK);
  check_float("out", out);
  check_output("out", out, 1, tokens, hidden_size());
  if (std::ssize(expert_ids) != tokens * top_k) {
    fail("expert_ids has ", expert_ids.size(), " entries; expected ", tokens, " x ", top_k);
  }
  if (const auto id = std::ranges::find_if(expert_ids, [](int64_t value) { return value < 0; });
      id != expert_ids.end()) {
    const int64_t slot = id - expert_ids.begin();
    fail("expert_ids[", slot / top_k, ", ", slot % top_k, "] is ", *id,
         "; expected 0 or more, where ", gate_up_.size(), " or more skips the slot");
  }

  const Extent written = extent_of(out);
  const auto is_read = [&](const Operand& input) { return overlaps(input, written); };
  if ((is_read(x) && x.elements != ConstView(out)) || is_read(expert_weights) ||
      is_read(options_.gate_up_bias.value_or(ConstView{})) ||
      is_read(options_.down_bias.value_or(ConstView{})) ||
      std::ranges::any_of(gate_up_.parts(), is_read) ||
      std::ranges::any_of(down_.parts(), is_read)) {
    fail("out overlaps an input; expected memory of its own, or exactly that of x");
  }
  if (out.empty()) return;

  constexpr int64_t kSlotBytes = 16;
  const int64_t token_bytes = padded_bytes(DType::kFloat32, x.k()) + top_k * kSlotBytes;
  const int64_t length = ceil_div(tokens, ceil_div(tokens, 1 + kChunkBytes / token_bytes));
  for (int64_t first = 0; first < tokens; first += length) {
    const int64_t count = std::min(length, tokens - first);
    Chunk(*this, x.slice_rows(first, count), expert_ids.subspan(first * top_k, count * top_k),
          expert_weights.slice_rows(first, count))
        .run(out.slice_rows(first, count));
  }
}

}  // namespace cubemm
