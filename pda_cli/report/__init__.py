"""Tables, figures and the HTML page. No torch."""
