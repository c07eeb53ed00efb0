use rand::SeedableRng;
use rand_distr::{Distribution, Normal};

use super::*;

fn standing(index: usize, cost: f64) -> Standing {
    Standing {
        config: [index as u32].into_iter().collect(),
        costs: [cost].into_iter().collect(),
        time: Some(cost),
        metrics: Default::default(),
        fingerprint: None,
        cut_short: false,
    }
}

fn candidates(screened: &[f64]) -> Candidates {
    let mut trusted: Vec<_> = screened.iter().enumerate().map(|(i, &c)| standing(i, c)).collect();
    trusted.sort_by(Standing::order);
    Candidates { trusted, ..Candidates::default() }
}

/// `time` gets a device and a configuration. The finals' time is 1 s.
fn hold_on(
    devices: usize,
    entrants: Candidates,
    step_seconds: f64,
    mut time: impl FnMut(usize, usize) -> Option<f64>,
) -> Finals {
    let names: Vec<_> = (0..devices).map(|device| format!("GPU {device}")).collect();
    let mut finals = Finals::new(entrants, Vec::new());
    while !finals.is_over() {
        for (device, config) in finals.poll(&names, finals.turns as f64 * step_seconds, 1.0) {
            let index = config.0[0] as usize;
            let round = time(device, index).map(|cost| standing(index, cost));
            finals.take(&names[device], config, round);
        }
    }
    finals
}

fn hold(screened: &[f64], was_shared: bool, mut time: impl FnMut(usize) -> Option<f64>) -> Finals {
    hold_on(1, Candidates { was_shared, ..candidates(screened) }, 0.0, |_, index| time(index))
}

fn winner_and_ties(finals: &Finals) -> (usize, usize) {
    let (ranking, significance) = (finals.ranking(), finals.significance());
    let comparisons = ranking[1..].iter().map(|it| significance.compare(it.1, ranking[0].1));
    (ranking[0].0.0[0] as usize, comparisons.filter(|it| *it != Comparison::Worse).count())
}

#[test]
fn long_kernels_that_are_within_a_hundredth_take_eight_rounds_and_tie() {
    let times: Vec<f64> = (0..40).map(|index| 30.0 + f64::from(index) * 0.002).collect();
    let mut rounds = 0;
    let finals = hold_on(1, candidates(&times), 0.4, |_, index| {
        rounds += 1;
        Some(times[index] + f64::from(rounds % 3) * 0.01)
    });
    let (ranking, significance) = (finals.ranking(), finals.significance());
    assert_eq!(significance.compare(ranking[3].1, ranking[0].1), Comparison::Tied);
    assert_eq!(rounds, 8);
}

#[test]
fn rounds_that_agree_with_each_other_but_not_with_the_search_get_a_third() {
    let finals = hold(&[1.0, 1.0], false, |index| Some([1.0, 1.005][index]));
    assert!(finals.ranking().iter().all(|(_, rounds)| rounds.count() == 3));
}

#[test]
fn finals_that_are_cut_off_have_a_winner_if_only_the_default_is_missing() {
    for (missing, has_winner) in [(7, true), (1, false)] {
        let default = Some((standing(7, 0.0).config, None));
        let mut finals = Finals::new(Candidates { default, ..candidates(&[1.0, 1.1]) }, Vec::new());
        for (_, config) in finals.poll(&["GPU".into()], 0.0, 0.0) {
            let index = config.0[0] as usize;
            if index != missing {
                finals.take("GPU", config, Some(standing(index, 2.0 - index as f64 / 10.0)));
            }
        }
        finals.cut_off();
        assert_eq!(finals.has_winner(), has_winner);
    }
}

#[test]
fn a_long_kernel_that_the_search_underrated_enters_late_and_wins() {
    let screened: Vec<f64> = (0..12).map(|index| 30.0 + f64::from(index) * 0.1).collect();
    let time = |_, index| Some(if index == 9 { 30.0 } else { 31.0 });
    assert_eq!(winner_and_ties(&hold_on(1, candidates(&screened), 9.0, time)), (9, 0));
}

#[test]
fn noise_that_no_rounds_can_overcome_gets_no_overtime() {
    let mut times = [1.0, 1.2, 0.8, 1.1, 0.9].into_iter().cycle();
    let finals = hold_on(1, candidates(&[1.0, 1.0]), 0.25, |_, _| times.next());
    let (ranking, significance) = (finals.ranking(), finals.significance());
    assert_eq!(significance.compare(ranking[1].1, ranking[0].1), Comparison::NotSeparated);
    // Their time allows four steps, and all of the overtime twenty.
    assert!(finals.turns <= 6, "{} steps", finals.turns);
}

#[test]
fn one_disturbed_round_does_not_cost_the_best_its_win() {
    let (times, mut is_first) = ([1.0, 1.03, 1.04, 1.05, 1.06, 1.07], true);
    let finals = hold(&times, false, |index| {
        Some(if index == 0 && std::mem::take(&mut is_first) { 2.0 } else { times[index] })
    });
    assert_eq!(winner_and_ties(&finals), (0, 0));
}

#[test]
fn devices_that_differ_by_more_than_the_finalists_share_the_rounds() {
    let entrants = Candidates { combines_devices: true, ..candidates(&[1.0, 1.0, 1.0]) };
    let time = |device: usize, index: usize| {
        Some([1.0, 0.96, 1.04, 0.98][device] * [1.02, 1.0, 1.03][index])
    };
    let finals = hold_on(4, entrants, 0.0, time);
    assert_eq!((winner_and_ties(&finals), finals.turns), ((1, 0), 1));
    let winner = finals.ranking()[0].1;
    assert!(winner.count() == 4 && (winner.cost() - 1.0).abs() < 1e-9, "{winner:?}");
}

#[test]
fn the_winner_is_within_a_hundredth_of_the_best_on_one_device_or_several() {
    let random = &mut rand_pcg::Pcg64::seed_from_u64(0);
    let mut noise = || Normal::new(1.0, 0.005).unwrap().sample(random);
    let truths: Vec<f64> = (0..16).map(|index| 30.0 + f64::from(index) * 0.11).collect();
    for devices in [1, 4].repeat(100) {
        let screened: Vec<f64> = truths.iter().map(|truth| truth * noise()).collect();
        let entrants = Candidates { combines_devices: true, ..candidates(&screened) };
        let time = |device: usize, index: usize| {
            Some(truths[index] * noise() * (1.0 + device as f64 / 100.0))
        };
        let winner = winner_and_ties(&hold_on(devices, entrants, 0.2, time)).0;
        assert!(truths[winner] < 30.3, "{winner} won on {devices} devices");
    }
}

#[test]
fn equals_tie_and_one_that_is_a_tenth_faster_wins_alone() {
    let (mut all_tied, mut found) = (0, 0);
    for seed in 0..100 {
        let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
        // 5% in each sample leaves 2% in a round of seven.
        let mut noise = || Normal::new(1.0, 0.02).unwrap().sample(&mut random);
        let screened: Vec<f64> = (0..15).map(|_| noise()).collect();
        let finals = hold(&screened, false, |_| Some(noise()));
        all_tied += usize::from(winner_and_ties(&finals).1 + 2 >= finals.ranking().len());
        let truth = |index| if index == 9 { 0.9 } else { 1.0 };
        let screened: Vec<f64> = (0..15).map(|index| truth(index) * noise()).collect();
        let finals = hold(&screened, false, |index| Some(truth(index) * noise()));
        found += usize::from(winner_and_ties(&finals) == (9, 0));
    }
    assert!(all_tied >= 95 && found >= 95, "{all_tied} ties and {found} winners in 100");
}

#[test]
fn a_finalist_that_fails_cannot_win_and_the_next_steps_in() {
    let finals = hold(&[1.0, 5.0, 9.0], false, |index| (index > 0).then_some(index as f64));
    assert_eq!(winner_and_ties(&finals), (1, 0));
}

#[test]
fn a_winner_that_sharing_hid_is_found() {
    let shared: Vec<f64> = (0..90).map(|index| 4.0 + f64::from(index) * 0.001).collect();
    let solo =
        |index: usize| if index == 58 { 1.0 } else { 1.02 + (index * 37 % 11) as f64 * 0.01 };
    let finals = hold(&shared, true, |index| Some(solo(index)));
    assert_eq!(winner_and_ties(&finals).0, 58);
    assert!(finals.rank_agreement().unwrap() < 0.5);
}

#[test]
fn agreeing_ranks_keep_the_finals_narrow() {
    let shared: Vec<f64> = (0..200).map(|index| 4.0 + f64::from(index) * 0.1).collect();
    let finals = hold(&shared, true, |index| Some(shared[index] / 4.0));
    assert_eq!(finals.rank_agreement(), Some(1.0));
    assert!(finals.ranking().len() <= 2 * SURVEYED);
}
