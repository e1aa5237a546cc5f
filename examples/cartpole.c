/* Balance a pole with the controller that cartpole.py exports. No Python is involved. */
#include <math.h>
#include <stdio.h>

#include "controller.h"

static const float GRAVITY = 9.8f, CART = 1, POLE = 0.1f, HALF_LENGTH = 0.5f, DT = 0.02f;
static const float DEGREES = 57.29578f, TRACK = 2.4f;
enum { POSITION, SPEED, ANGLE, SPIN };

static unsigned char state[CONTROLLER_STATE_BYTES] __attribute__((aligned(64)));

static void advance(float cart[4], float force) {
    float sine = sinf(cart[ANGLE]), cosine = cosf(cart[ANGLE]), mass = CART + POLE;
    float push = (force + POLE * HALF_LENGTH * cart[SPIN] * cart[SPIN] * sine) / mass;
    float inertia = HALF_LENGTH * (4.0f / 3 - POLE * cosine * cosine / mass);
    float turning = (GRAVITY * sine - cosine * push) / inertia;
    cart[SPEED] += DT * (push - POLE * HALF_LENGTH * turning * cosine / mass);
    cart[SPIN] += DT * turning;
    cart[POSITION] += DT * cart[SPEED];
    cart[ANGLE] += DT * cart[SPIN];
}

int main(void) {
    float cart[4] = {0.5f, 0, 20 / DEGREES, 0}, force;
    controller_init(state);
    for (int step = 0; step <= 3000; step++) {
        if (controller(state, cart, &force)) return 2;
        if (step % 50 == 0 && step <= 250)
            printf("%2.0f s: cart at %5.2f m, pole at %5.1f degrees\n", step * DT, cart[POSITION],
                   cart[ANGLE] * DEGREES);
        advance(cart, force);
        if (!(fabsf(cart[ANGLE]) * DEGREES < 45 && fabsf(cart[POSITION]) < TRACK)) {
            printf("The pole fell, or the cart left the track, after %.1f s\n", step * DT);
            return 1;
        }
    }
    printf("Balanced for 60 s, ending %.2f degrees from upright\n", fabsf(cart[ANGLE]) * DEGREES);
    return 0;
}
