// A job's request.txt. runtime/devices/protocol.py defines the protocol.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace burstport {

constexpr int kProtocol = 2;

struct Input {
  std::string dtype;
  std::vector<int32_t> shape;
};

struct Request {
  std::string artifact;
  std::vector<Input> inputs;
  std::vector<int> cores;
  size_t cases = 0, warm_up = 0, min_runs = 0, max_runs = 0;
  unsigned threads = 0, timeout = 0, idle_timeout = 0;
  double seconds = 0;
  bool profile = false;
};

Request read_request(const std::string& path);

}  // namespace burstport
