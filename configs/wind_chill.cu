// How cold the wind makes it feel, by the wind chill formula of the US National Weather Service.
extern "C" __global__ void wind_chill(const double* fahrenheit, const double* wind_mph,
                                      double calm_mph, double* feels_like, bool* is_chilled,
                                      long long rows) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= rows) return;
  const double t = fahrenheit[i], v = pow(wind_mph[i], 0.16);
  is_chilled[i] = t <= 50 && wind_mph[i] > calm_mph;
  feels_like[i] = is_chilled[i] ? 35.74 + 0.6215 * t - 35.75 * v + 0.4275 * t * v : t;
}
