#pragma once

#include <ranges>
#include <span>
#include <string>

namespace cubemm::cube {

/// Host memory that a kernel may use as global memory. A const range is read-only.
struct GmBuffer {
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  GmBuffer(std::string buffer_name, Range&& range)
      : name(std::move(buffer_name)),
        bytes(std::as_bytes(std::span(range))),
        is_writable(
            !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>) {}

  std::string name;
  std::span<const std::byte> bytes;
  bool is_writable;
};

}  // namespace cubemm::cube
