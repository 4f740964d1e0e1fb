// One step of gradient descent with momentum. It overwrites two of its inputs.
kernel void update(global float *weights, global float *velocity, global const float *gradient,
                   float rate, int count)
{
    const int i = get_global_id(0);
    if (i >= count)
        return;
    velocity[i] = 0.9f * velocity[i] + gradient[i];
    weights[i] -= rate * velocity[i];
}
