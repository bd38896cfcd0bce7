#include "request.h"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace burstport {

Request read_request(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("Cannot read " + path);
  Request request;
  int protocol = 0;
  for (std::string line, key; std::getline(file, line);) {
    std::istringstream words(line);
    words >> key;
    if (key == "protocol") words >> protocol;
    if (key == "artifact") std::getline(words >> std::ws, request.artifact);
    if (key == "cases") words >> request.cases;
    if (key == "threads") words >> request.threads;
    if (key == "core") words >> request.cores.emplace_back();
    if (key == "warm_up") words >> request.warm_up;
    if (key == "min_runs") words >> request.min_runs;
    if (key == "max_runs") words >> request.max_runs;
    if (key == "seconds") words >> request.seconds;
    if (key == "timeout") words >> request.timeout;
    if (key == "idle_timeout") words >> request.idle_timeout;
    if (key == "profile") words >> request.profile;
    if (key == "input") {
      Input& input = request.inputs.emplace_back();
      size_t rank = 0;
      words >> input.dtype >> rank;
      while (words && input.shape.size() < rank) words >> input.shape.emplace_back();
    }
    if (words.fail()) throw std::runtime_error("Cannot understand the line: " + line);
  }
  if (protocol != kProtocol) {
    throw std::runtime_error("This runner is from another version of Burstport. Run burstport build-runner again");
  }
  if (request.cases == 0) throw std::runtime_error("The request has no cases");
  return request;
}

}  // namespace burstport
