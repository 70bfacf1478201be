// The everyday entry point. docs/cpp.md walks through it.
#pragma once

#include "cubemm/core/error.hpp"
#include "cubemm/core/executor.hpp"
#include "cubemm/core/limits.hpp"
#include "cubemm/cpu/isa.hpp"
#include "cubemm/device/linear.hpp"
#include "cubemm/device/matmul.hpp"
#include "cubemm/device/moe.hpp"
#include "cubemm/device/pack.hpp"
#include "cubemm/device/quantize.hpp"
