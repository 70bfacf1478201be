#include "cpu/mx_walk.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace cubemm::cpu {

namespace {

/// Takes the largest scales from the headers of consecutive panels.
void raise_column_scales(const WalkJob& job, const Stretch& stretch, const uint8_t* panel,
                         int64_t panel_bytes) {
  if (!is_mx(job.weights->type())) return;
  for (int64_t col = 0; col < stretch.columns; col += kPanelWidth, panel += panel_bytes) {
    // A copy cannot overlap the target, so the loop is vectorised.
    std::array<uint8_t, kPanelWidth> header;
    std::memcpy(header.data(), panel, kPanelWidth);
    uint8_t* scales = job.column_scales + stretch.col + col;
    for (int i = 0; i < kPanelWidth; ++i) scales[i] = std::max(scales[i], header[i]);
  }
}

}  // namespace

MxWalk::MxWalk(const KernelChoice& choice, const Operand& weights, int64_t rows, Window window)
    : choice_(choice), rows_(rows), window_(window), width_(panels_width(weights, window)) {
  const auto k_in = [&](int64_t bytes) {
    return bytes * 8 / kPanelWidth / bit_width(weights.type());
  };
  if (weights.packed) {
    depth_ = run_ = even_cut(window.length, k_in(kPackedStretchBytes), 2 * kMxBlock);
    return;
  }
  // With one register tile of rows, a run stays in L1 and a stretch is whole rows if L2 allows.
  const bool is_reused = rows > choice.kernel->row_unit;
  // Scales are transposed 16 blocks at a time.
  run_ = even_cut(window.length, k_in((is_reused ? 64 : 16) * kKiB), 16 * kMxBlock);
  const bool fits = window.length <= k_in((is_reused ? 200 : 512) * kKiB);
  depth_ = fits ? window.length : run_;
}

void MxWalk::multiply(const WalkJob& job, PackedScratch& scratch) const {
  // Register tiles may reach to the end of their panel, so a narrow one never goes to the output.
  for_each_stretch(job, width_, depth_, window_, /*splits_last_panel=*/true,
                   [&](const Stretch& stretch) {
                     job.weights->packed ? multiply_packed(job, stretch)
                                         : multiply_unpacked(job, stretch, scratch.memory);
                   });
}

void MxWalk::multiply_run(const WalkJob& job, const Stretch& run, const Panel& panel) const {
  MultiplyJob part = multiplication_of(job, run, rows_, panel, run.ahead);
  part.a.data += (run.run.first - window_.first) / kMxBlock * part.a.step;
  choice_.kernel->multiply[static_cast<size_t>(job.weights->type())](part);
}

void MxWalk::multiply_packed(const WalkJob& job, const Stretch& stretch) const {
  const PackedPanel panel(*job.weights, stretch.col);
  if (stretch.run.first == 0) raise_column_scales(job, stretch, panel.memory, panel.layout.bytes);
  multiply_run(job, stretch, panel.layout.at(panel.memory, job.weights->type(), stretch.run.first));
}

void MxWalk::multiply_unpacked(const WalkJob& job, const Stretch& stretch, Buffer& scratch) const {
  const Operand& weights = *job.weights;
  const auto& [col, columns, whole, ahead, output] = stretch;
  const auto share_of = [length = static_cast<double>(whole.length)](int64_t k) {
    return static_cast<double>(k) / length;
  };
  const PrefetchRange next_scales = memory_of(weights.scales.slice(
      col + columns, whole.first / kMxBlock, columns, block_count(whole.length)));
  for (int64_t done = 0; done < whole.length; done += run_) {
    const Window run{whole.first + done, std::min(run_, whole.length - done)};
    const double split = share_of(done) + share_of(run.length) * packing_share(rows_);
    const PanelLayout layout(weights.type(), columns, run.length);
    uint8_t* panel = scratch.reserve(ceil_div(columns, kPanelWidth) * layout.bytes + kPanelSlack);
    choice_.rows->pack(
        {weights.elements.slice(col, run.first, columns, run.length),
         weights.scales.slice(col, run.first / kMxBlock, columns, block_count(run.length)), panel,
         ahead.part(share_of(done), split),
         next_scales.part(share_of(done), share_of(done + run.length))});
    raise_column_scales(job, stretch, panel, layout.bytes);
    multiply_run(job,
                 {col, columns, run, ahead.part(split, share_of(done + run.length)),
                  done + run_ < whole.length ? PrefetchRange{} : output},
                 layout.at(panel, weights.type(), 0));
  }
}

}  // namespace cubemm::cpu
