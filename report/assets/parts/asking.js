// Asking a source. Answers may come late, or out of order, or not at all.

const MOST_ANSWERS_KEPT = 30;

class Unavailable extends Error {}

// Gives a function that asks, and draws the answer unless a newer question was put meanwhile.
// If the source has no answer, what is drawn stays, and the banner says why.
function refreshing(ask, draw) {
  let newest = 0;
  return async (...reasons) => {
    const turn = ++newest;
    try {
      const answer = await ask(...reasons);
      if (turn === newest) await draw(answer, ...reasons);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      dispatchEvent(new CustomEvent("unavailable", { detail: error.message }));
    }
  };
}

const given = (query) => Object.fromEntries(Object.entries(query).filter(([, value]) => value != null));

const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);
