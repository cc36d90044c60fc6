from django.db import models


class Note(models.Model):
    topic = models.TextField()
    text = models.TextField(default="")
