// Binary PPM files, the simplest that hold a colour image: `convert photo.jpg photo.ppm` makes one.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <fstream>
#include <limits>
#include <stdexcept>
#include <string>

// Returns [3, H, W], from 0 to 1.
inline at::Tensor read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto field) {
    while ((file >> std::ws).peek() == '#') {
      file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
    file >> field;
    return field;
  };
  const std::string magic = read(std::string());
  const int width = read(0), height = read(0), white = read(0);
  if (magic != "P6" || width <= 0 || height <= 0 || white != 255) {
    throw std::runtime_error(path + " cannot be read as an 8-bit binary PPM");
  }
  const at::Tensor pixels = at::empty({height, width, 3}, at::kByte);
  file.ignore().read(static_cast<char*>(pixels.data_ptr()), pixels.numel());
  if (!file) throw std::runtime_error(path + " ends early");
  return pixels.permute({2, 0, 1}).div(255);
}

inline void write_ppm(const std::string& path, const at::Tensor& image) {
  const at::Tensor pixels = image.mul(255).round().to(at::kCPU, at::kByte).permute({1, 2, 0});
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << pixels.size(1) << ' ' << pixels.size(0) << "\n255\n";
  file.write(static_cast<const char*>(pixels.contiguous().const_data_ptr()), pixels.numel());
  if (!file.flush()) throw std::runtime_error(path + " cannot be written");
}
